-- The files of this folder are joined into one script, in the order given in script.go. They are
-- the twin of package algo, with times in microseconds. Every number is a whole one below 2^53.
-- They only decide what to charge and store: the client works out the waits from the state.

local call, pack, unpack = redis.call, struct.pack, struct.unpack
local VERSION = 1
local LEAKY, FIXED, LOG, COUNTER = 2, 3, 4, 5 -- 1 is the token bucket
local STATE, STATE_BYTES = '<BBdddd', 34
local EXACT, MAX_RECOVERY = 2 ^ 53, 36525 * 86400e6

-- The op at hand and its key's state are variables, since tables would cost more than the work.
local kind, quota, window, recovery, now, calendar, minTTL
local at, used, part, rate
local longestTTL = 0

-- Returns the quotient and remainder of (a * b + c) / d, for d below 2^45.
-- A quotient that is too large to be exact is still larger than any count.
local function muladddiv(a, b, c, d)
  local sum = a * b + c
  if sum < EXACT then
    local rem = sum % d
    return (sum - rem) / d, rem
  end
  -- Long multiplication, 7 bits of b at a time, keeps each step below 2^53.
  local low, quo, rem, place = a % d, 0, 0, 2 ^ 49
  while place >= 1 do
    sum = rem * 128 + low * ((b - b % place) / place % 128)
    rem = sum % d
    quo, place = quo * 128 + (sum - rem) / d, place / 128
  end
  sum = rem + c
  rem = sum % d
  return quo + (a - low) / d * b + (sum - rem) / d, rem
end

local function checkHeader(value, sound)
  local version, storedKind = string.byte(value, 1, 2)
  if version and version > VERSION and version < 32 then
    error('NEWER')
  elseif version ~= VERSION or storedKind ~= kind or not sound then
    error('DAMAGED')
  end
end

-- Returns the milliseconds for which to keep a state that is in use until the time restored.
local function ttlUntil(restored)
  local micros = restored - now + 999
  local ttl = (micros - micros % 1000) / 1000
  if ttl < minTTL then ttl = minTTL end
  if ttl > longestTTL then longestTTL = ttl end
  return string.format('%d', ttl)
end
