-- The files of this folder are joined into one script, in the order given in script.go. They are
-- the twin of package algo, with times in microseconds. Every number is a whole one below 2^53.
-- They only decide what to charge and store: the client works out the waits from the state.
--
-- Redis makes every function and table anew for each run, so there are few of either. Each kind of
-- state has one step function, which takes:
--   key, kind, quota, window, recovery, calendar   the limit
--   now, minTTL                                    the time
--   verb, capacity, need, cost                     for ADJUST: the cap on debt, the receipt, the change
-- It returns a record of the state before any charge, whether need fits, the units in use, and then
--   if it has charged an open op    the stamp of the charge's receipt
--   if need does not fit            when the state was stored, and what the key's open charges would
--                                   give back: all of them, and the refundable ones
-- For a key that it cannot read, it returns a fault's record alone.

local call, pcallRedis, pack, unpack, format = redis.call, redis.pcall, struct.pack, struct.unpack, string.format
local STATE, VERSION = '<BBdddd', 1
local LEAKY, FIXED, LOG, COUNTER, IN_FLIGHT = 2, 3, 4, 5, 6 -- 1 is the token bucket
local LOOK, TAKE, ADJUST, RESET, RENEW = 0, 1, 2, 3, 4
local EXACT, MAX_RECOVERY = 2 ^ 53, 36525 * 86400e6

-- Writes wait here until the batch ends, so that a busy key is written once. A state that was
-- deleted is false.
local states, ttls = {}, {}
local longestTTL = 0

-- The ledgers that have been read, and the functions of ledger.lua.
local books, readBook, ledgerFunctions = {}, nil, nil

-- What the ledger needs to know of the current op: its key, which is nil for a ban, its order, whether
-- its charge is open, and for ADJUST the order and time of the charge that it changes. A late op
-- tells of what a server has admitted by itself during an outage.
local serverNow, bookKey, order, isOpen, chargeOrder, chargeAt, isLate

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

-- Returns the record that says why value, which Redis gave for a state, is none. For a number it
-- says that the calendar does not reach that time.
local function faultOf(value)
  local CALENDAR, WRONG_TYPE, DAMAGED, NEWER = 1, 2, 3, 4
  if type(value) == 'number' then
    return struct.pack('<BBdddd', 0, CALENDAR, value, 0, 0, 0)
  elseif type(value) == 'table' and not string.find(value.err, 'WRONGTYPE') then
    error(value) -- the server's own trouble
  end
  local version = type(value) == 'string' and (string.byte(value) or 0)
  local fault = not version and WRONG_TYPE or version > 1 and version < 9 and NEWER or DAMAGED
  return struct.pack('<BBdddd', 0, fault, 0, 0, 0, 0)
end
