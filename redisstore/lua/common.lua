-- The files of this folder are the twin of package algo, with times in microseconds. Every number is a
-- whole one below 2^53. They only decide what to charge and store: the client works out the waits.
--
-- Redis makes every function and table anew for each run. So script.go joins only the files that a
-- batch needs, and writes in the values of the names in capitals that no file declares.
--
-- Each kind of state has these two steps. The fields of an op are listed in input.lua.
--
--   decide(op, need, cost)  charges cost, which may be 0, if need fits. It returns the record of the
--                           state before that. Then comes a refusal, or else nil and the stamp of an
--                           open charge's receipt.
--   adjust(op)              changes a charge. It returns the record of the state after that, and
--                           whether the key could be read.
--
-- A refusal has the units that are used, the time storedAt of the state as it was stored, and perhaps
-- back: what the key's open charges would give back. For a key that cannot be read, it is empty and
-- the record is that of a fault.

local call, pcallRedis, pack, unpack, format = redis.call, redis.pcall, struct.pack, struct.unpack, string.format

-- Writes wait here until the batch ends, so that a busy key is written once. A state that was
-- deleted is false.
local states, ttls, longestTTL = {}, {}, 0

-- These are set by files that some scripts lack.
local decideCounts, decideLog, adjustLog, closeLog, decideInFlight, adjustInFlight, decideJointly, change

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

-- Returns the record that says why value, which Redis gave for a state, is none.
local function faultOf(value)
  if type(value) == 'table' and not string.find(value.err, 'WRONGTYPE') then
    error(value) -- It is the server's own trouble.
  end
  local version = type(value) == 'string' and (string.byte(value) or 0)
  local fault = not version and FAULT_TYPE or version > 1 and version < 9 and FAULT_NEWER or FAULT_DAMAGED
  return pack(STATE, 0, fault, 0, 0, 0, 0)
end
