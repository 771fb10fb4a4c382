-- Runs a batch of calls; wire.go describes the input and the reply. KEYS[1] remembers the sender's
-- last reply, so that a batch that is sent again is not charged again.

local MUST_WRITE, ONLY_IF_RUN, NO_TIME = 1, 2, 4
local OPTIONAL, OPEN, REFUNDABLE, LATE, CLOCK, BAN, CALENDAR = 1, 2, 4, 8, 16, 32, 64
local ABSENT = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
local NO, YES = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0', '\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
local keys, input = KEYS, ARGV[1]

local sequence, keepReply, holder, lease, mode, pos = unpack('<ddddB', input)
local last = pcallRedis('GET', keys[1])
if type(last) == 'table' and not string.find(last.err, 'WRONGTYPE') then return last end
local lastSequence = last and #last >= 16 and unpack('<d', last) or 0
if lastSequence >= sequence and lastSequence < EXACT then
  return last
elseif mode % NO_TIME == ONLY_IF_RUN then -- It has not run, and this sees to it that a late copy never will.
  last = pack('<dd', sequence, 0)
  call('PSETEX', keys[1], format('%d', keepReply / 1000), last)
  return last
end

if mode < NO_TIME then
  local time = pcallRedis('TIME')
  if time.err then return redis.error_reply('NOTIME ' .. time.err) end
  serverNow = time[1] * 1e6 + time[2]
else
  -- A user who may not ask for the time learns it from an expiry, to the millisecond. The last key
  -- holds the latest order, so that the orders still rise.
  local clock, FAR = keys[#keys], 2 ^ 43
  local latest = tonumber(call('GETSET', clock, '0')) or 0
  call('PEXPIREAT', clock, format('%d', FAR))
  serverNow = math.max((FAR - call('PTTL', clock)) * 1000, latest)
  call('PSETEX', clock, '1000', format('%d', serverNow + #keys))
end
local stepLog, closeLog, stepInFlight

-- Returns for how much longer the state at key is kept, or 0 if there is none.
local function lifeOf(key)
  if closeLog then closeLog() end
  if states[key] ~= nil then
    return states[key] and ttls[key] or 0
  end
  return math.max(call('PTTL', key), 0) * 1000
end

-- A call of several ops is gone through twice: first to look, and if all pass again to charge.
-- An op has the key of its state at k, then that of its ledger, and perhaps that of its ban.
local reply, r, k = { pack('<dd', sequence, serverNow) }, 2, 2
local verb, first, firstPos, firstReply, left, passed, refused, charging = nil, nil, nil, nil, 0, nil, nil, nil
while pos <= #input do
  if left == 0 then
    verb, left, pos = unpack('<BI', input, pos)
    first, firstPos, firstReply, passed, charging = k, pos, r, true, false
    refused = verb == TAKE and left > 2 and {}
  end
  -- Each op takes longer than a microsecond, so the orders rise from one batch to the next.
  bookKey, order = keys[k + 1], serverNow + (k - k % 2) / 2
  if verb == RESET then
    local hasClock, now
    hasClock, now, pos = unpack('<dd', input, pos)
    ledgers().noteReset(hasClock == 1 and now or serverNow, lifeOf(keys[k]))
    states[keys[k]], states[keys[k + 2]] = false, false
    k, left = k + left, 0
  else
    local kind, flags, quota, window, recovery, capacity, need, cost
    kind, flags, quota, window, recovery, capacity, need, cost, pos = unpack('<BBdddddd', input, pos)
    local now, minTTL, burst, ban, calendar = serverNow, 1, nil, nil, nil
    isOpen, isLate = flags % REFUNDABLE >= OPEN, flags % CLOCK >= LATE
    if flags >= CLOCK then
      if flags % (2 * CLOCK) >= CLOCK then
        minTTL, now, pos = 3600e6, unpack('<d', input, pos) -- the server cannot tell when it ends
      end
      if flags % (2 * BAN) >= BAN then
        burst, ban, pos = unpack('<dd', input, pos)
      end
      if flags >= CALENDAR then
        calendar = { unpack('<dddddd', input, pos) }
        pos = calendar[7]
      end
    end
    local openUnits, openRefundable
    if verb == ADJUST then
      chargeOrder, chargeAt, openUnits, openRefundable, pos = unpack('<dddd', input, pos)
      if cost ~= 0 then longestTTL = keepReply end -- A change must not be made twice, however late.
    end
    if kind == LOG and not stepLog then
      stepLog, closeLog = newLog()
    elseif kind == IN_FLIGHT and not stepInFlight then
      stepInFlight = newInFlight(holder, lease)
    end
    local step = kind == LOG and stepLog or kind == IN_FLIGHT and stepInFlight or stepCounts

    if verb == ADJUST and cost == 0 then
      ledgers().close(chargeOrder, openUnits, openRefundable)
      reply[r], reply[r + 1] = kind == LOG and ABSENT .. string.rep('\0', 16) or ABSENT, NO
    elseif not (charging and refused[k]) then
      local does = refused and not charging and LOOK or verb
      if charging then need = cost end -- what the earlier ops charge is in the state by now
      local record, fits, units, at, back, refundable = step(
        keys[k], kind, quota, window, recovery, calendar, now, minTTL, does, capacity, need, cost)
      if verb == ADJUST and units and kind == LOG then -- The client is told the state after a change.
        record = step(keys[k], kind, quota, window, recovery, nil, now, minTTL, LOOK, capacity, 0, 0)
      elseif verb == ADJUST and units and kind ~= IN_FLIGHT then
        record = states[keys[k]]
      end
      local charged = fits and does == TAKE
      reply[r], reply[r + 1] = record or ABSENT, charged and YES or back and pack('<Bdd', 0, back, refundable) or NO
      if charged and isOpen and cost > 0 then
        ledgers().addOpen(now, at, cost, flags % LATE >= REFUNDABLE and cost or 0)
      elseif units and verb == ADJUST and openUnits > 0 then
        ledgers().close(chargeOrder, openUnits, openRefundable)
      end
      if ban and not charging then
        local banKey = keys[k + 2]
        bookKey = nil
        local banRecord, free = stepCounts(banKey, 1, 1, 1, ban, nil, now, minTTL, LOOK, ban, ban, ban)
        local starts = free and units and need > 0 and need <= burst and need > burst - units + (back or 0)
        if starts and banRecord then -- A key earns no second ban unless it has been charged since the first.
          local banAt, banLength = unpack('<dd', banRecord, 3)
          starts = at >= banAt + banLength
        end
        if isLate then starts = free and cost > 0 end -- It was earned during an outage, and cost is what is left.
        if starts then
          stepCounts(banKey, 1, 1, 1, ban, nil, now, minTTL, TAKE, ban, ban, isLate and cost or ban)
          ttls[banKey] = math.max(ttls[banKey], lifeOf(keys[k]))
        end
        reply[r + 2], reply[r + 3], fits = banRecord or ABSENT, starts and YES or NO, fits and free
      end
      if refused and not fits then
        -- Even an optional op stops a call whose calendar missed, as the client sends that again.
        refused[k], passed = true, passed and flags % 2 == OPTIONAL and not (record and string.sub(record, 1, 2) == '\0\1')
      end
    end
    k, r, left = k + (ban and 3 or 2), r + (ban and 4 or 2), left - (ban and 3 or 2)
    if left == 0 and refused and passed and not charging then
      left = k - first -- It is set apart because miniredis's Lua assigns locals one after another.
      k, r, pos, charging = first, firstReply, firstPos, true
    end
  end
end

if ledgerFunctions then ledgerFunctions.saveAll() end
if closeLog then closeLog() end
for key, state in pairs(states) do
  if state then
    local ttl = ttls[key]
    call('PSETEX', key, format('%d', math.ceil(ttl / 1000)), state)
    if ttl > longestTTL then longestTTL = ttl end
  else
    call('DEL', key)
    longestTTL = math.max(longestTTL, 30e6)
  end
end

-- Once all that the batch's takes wrote has expired, nothing is left of them to undo.
reply = table.concat(reply)
if mode % ONLY_IF_RUN == MUST_WRITE then longestTTL = 1e6 end
if longestTTL > 0 then
  call('PSETEX', keys[1], format('%d', math.ceil(math.min(longestTTL, keepReply) / 1000)), reply)
end
return reply
