-- This file runs the calls of a batch.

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
    place, r = place + (verb >= RESET and 3 or 2), r + (verb >= RESET and 0 or 2)
  end
end

if ledger then ledger.saveAll() end
if closeLog then closeLog() end
