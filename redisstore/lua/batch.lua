-- Runs a batch of calls; wire.go describes the input and the reply. KEYS[1] remembers the sender's
-- last reply, so that a batch that is sent again is not charged again.

local OPTIONAL, CLOCK, BAN, CALENDAR = 1, 2, 4, 8
local ABSENT = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
local keys, input = KEYS, ARGV[1]

local sequence, keepReply, mustWrite, pos = unpack('<ddB', input)
local last = pcallRedis('GET', keys[1])
local lastSequence = last and #last >= 16 and unpack('<d', last) or 0
if lastSequence >= sequence and lastSequence < EXACT then
  return last
end

local time = call('TIME')
local serverNow = time[1] * 1e6 + time[2]
local stepLog, closeLog

-- Key k's record is at 2k - 2, and is followed by whether it was charged.
local reply, k = { pack('<dd', sequence, serverNow) }, 2

-- A call of several keys is gone through twice: first to look, and if all pass again to charge.
local verb, first, firstPos, left, passed, refused, charging = nil, nil, nil, 0, nil, nil, nil
while pos <= #input do
  local kind, flags, quota, window, recovery, capacity, need, cost
  if left == 0 then
    verb, left, pos = unpack('<BI', input, pos)
    first, firstPos, passed, charging = k, pos, true, false
    refused = verb == TAKE and left > 1 and {}
  end
  if verb == RESET then
    if closeLog then closeLog() end
    for i = k, k + left - 1 do
      states[keys[i]], reply[2 * i - 2], reply[2 * i - 1] = false, ABSENT, '\0'
    end
    k, left = k + left, 0
  else
    kind, flags, quota, window, recovery, capacity, need, cost, pos = unpack('<BBdddddd', input, pos)
    local now, minTTL, burst, ban, calendar = serverNow, 1, nil, nil, nil
    if flags > OPTIONAL then
      if flags % (2 * CLOCK) >= CLOCK then
        minTTL, now, pos = 3600e6, unpack('<d', input, pos) -- the server cannot tell when it ends
        keepReply = math.max(keepReply, minTTL)
      end
      if flags % (2 * BAN) >= BAN then
        burst, ban, pos = unpack('<dd', input, pos)
      end
      if flags >= CALENDAR then
        calendar = { unpack('<dddddd', input, pos) }
        pos = calendar[7]
      end
    end
    if kind == LOG and not stepLog then
      stepLog, closeLog = newLog()
    end

    if not (charging and refused[k]) then
      local does = refused and not charging and LOOK or verb
      if charging then need = cost end -- what the earlier ops charge is in the state by now
      local record, fits, units = (kind == LOG and stepLog or stepCounts)(
        keys[k], kind, quota, window, recovery, calendar, now, minTTL, does, capacity, need, cost)
      reply[2 * k - 2], reply[2 * k - 1] = record or ABSENT, fits and does == TAKE and '\1' or '\0'
      if ban and not charging then
        local offends = units and need > 0 and need <= burst and need > burst - units
        local banRecord, free = stepCounts(keys[k + 1], 1, 1, 1, ban, nil, now, minTTL, offends and TAKE or LOOK, ban, ban, ban)
        reply[2 * k], reply[2 * k + 1], fits = banRecord or ABSENT, free and offends and '\1' or '\0', fits and free
      end
      if refused and not fits then
        -- Even an optional op stops a call whose calendar missed, as the client sends that again.
        refused[k], passed = true, passed and flags % 2 == OPTIONAL and not (record and string.find(record, '^%z\1'))
      end
    end
    k, left = k + (ban and 2 or 1), left - (ban and 2 or 1)
    if left == 0 and refused and passed and not charging then
      k, pos, left, charging = first, firstPos, k - first, true
    end
  end
end

if closeLog then closeLog() end
for key, state in pairs(states) do
  if state then
    local ttl = ttls[key]
    call('PSETEX', key, format('%d', (ttl + 999) / 1000), state) -- whole milliseconds, rounded up
    if ttl > longestTTL then longestTTL = ttl end
  else
    call('DEL', key)
    longestTTL = keepReply
  end
end

-- Once all that the batch wrote has expired, running it again does no harm.
reply = table.concat(reply)
if longestTTL > 0 or mustWrite == 1 then
  local ttl = mustWrite == 1 and keepReply or math.min(longestTTL, keepReply)
  call('PSETEX', keys[1], format('%d', math.max(ttl / 1000, 1)), reply)
end
return reply
