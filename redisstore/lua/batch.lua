-- This file runs the calls of a batch, and writes what they have changed.

-- A call is its first op. One that asks the same as an earlier one, of other keys, is sent as only that
-- one's number.
local calls, place, r = {}, 2, 2
while pos <= #input do
  local op = calls[string.byte(input, pos) - FIRST_REPEAT]
  if op then
    pos = pos + 1
  else
    local newest, hasNext
    repeat
      local read
      read, pos, hasNext = readOp(input, pos, serverNow)
      local kind = read.limit.kind
      read.limit.decide = kind == SLIDING_LOG and decideLog or kind == IN_FLIGHT and decideInFlight or decideCounts
      if newest then newest.next = read end
      op, newest = op or read, read
    until not hasNext
    if pos <= #input and op.verb <= TAKE then calls[#calls + 1] = op end
  end

  local verb = op.verb
  if op.next or op.ban then
    place, r = decideJointly(op, place, r)
  elseif verb <= TAKE then
    op.key, op.place = keys[place], place
    decide(op, op.need, verb == TAKE, r)
    place, r = place + 2, r + 2
  else
    op.key, op.place = keys[place], place
    change(op, r)
    place, r = place + (verb == RESET and 3 or 2), r + (verb == RESET and 0 or 2)
  end
end

if ledger then ledger.saveAll() end
if closeLog then closeLog() end
local lastTTL, millis -- Most keys of a batch last equally long.
for key, value in pairs(states) do
  if value then
    if ttls[key] ~= lastTTL then
      lastTTL = ttls[key]
      millis = format('%d', math.ceil(lastTTL / 1000))
      if lastTTL > longestTTL then longestTTL = lastTTL end
    end
    call('PSETEX', key, millis, value)
  else
    call('DEL', key)
    longestTTL = math.max(longestTTL, 30e6)
  end
end

-- Once all that the batch's takes wrote has expired, nothing is left of them to undo.
local text = table.concat(reply)
if mode % ONLY_IF_RUN == MUST_WRITE then longestTTL = 1e6 end
if longestTTL >= REPLY_KEPT then
  call('PSETEX', keys[1], REPLY_KEPT_MILLIS, text)
elseif longestTTL > 0 then
  call('PSETEX', keys[1], longestTTL == lastTTL and millis or format('%d', math.ceil(longestTTL / 1000)), text)
end
return text
