-- This file begins a batch, unless it has run before, and reads the server's clock. KEYS[1] holds the
-- sender's last reply, so that a batch that is sent again is not charged again.

local keys, input = KEYS, ARGV[1]
local sequence, holder, mode, pos = unpack('<ddB', input)

local last = pcallRedis('GET', keys[1])
if type(last) == 'table' and not string.find(last.err, 'WRONGTYPE') then return last end
local lastSequence = last and #last >= 16 and unpack('<d', last) or 0
if lastSequence >= sequence and lastSequence < EXACT then
  return last
elseif mode % NO_TIME == ONLY_IF_RUN then -- It has not run, and this sees to it that a late copy never will.
  last = pack('<dd', sequence, 0)
  call('PSETEX', keys[1], REPLY_KEPT_MILLIS, last)
  return last
end

local serverNow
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

-- The reply has a record and a trailer for each state and ban, from its second item on.
local reply = { pack('<dd', sequence, serverNow), '', '' }
