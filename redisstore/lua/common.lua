-- The files of this folder are the twin of package algo, with times in microseconds. Every number is a
-- whole one below 2^53. They only decide what to charge and store: the client works out the waits.
--
-- Redis makes every function and table anew for each run. So script.go joins only the files that a
-- batch needs, and writes in the values of the names in capitals that no file declares.

local call, pcallRedis, pack, unpack, format = redis.call, redis.pcall, struct.pack, struct.unpack, string.format

-- Writes wait here until the batch ends, so that a busy key is written once. A state that was
-- deleted is false.
local states, ttls, longestTTL = {}, {}, 0

-- Returns the quotient and remainder of (a * b + c) / d, for d below 2^45.
-- A quotient that is too large to be exact is still larger than any count.
local function muladddiv(a, b, c, d)
  local sum = a * b + c
  if sum < 2 ^ 53 then
    local rem = sum % d
    return (sum - rem) / d, rem
  end
  -- Long multiplication, 7 bits of b at a time, keeps each step below 2^53.
  local low, quo, rem, place = a % d, 0, 0, 1
  while place * 128 <= b do
    place = place * 128
  end
  while place >= 1 do
    sum = rem * 128 + low * ((b - b % place) / place % 128)
    rem = sum % d
    quo, place = quo * 128 + (sum - rem) / d, place / 128
  end
  sum = rem + c
  rem = sum % d
  return quo + (a - low) / d * b + (sum - rem) / d, rem
end
