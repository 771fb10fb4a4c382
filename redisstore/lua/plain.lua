-- A shortcut for the usual batch: takes that all ask the same of one limit, with no ban, no calendar and no
-- open charge. It makes hardly any functions or tables, which saves Redis a third of its work. This file
-- reads what they ask, and plain_counts.lua or plain_log.lua decides.
--
-- For anything unusual those hand the whole batch to the general script, before anything is written.

local _, kind, flags, quota, window, _, capacity, need, cost, after = unpack('<BBIdddddd', input, pos)
local now, minTTL, r = serverNow, 1, 2
if flags == CLOCK then
  minTTL, now = OWN_CLOCK_TTL, unpack('<d', input, after)
end

local function hasOpenCharges(book)
  return type(book) == 'string' and string.byte(book, OPEN_COUNT_BYTE) ~= 0
end

-- Reports whether a charge to the key with this ledger may get a mark.
local function hasMarks(book)
  return type(book) == 'string' and string.byte(book, BASE_COUNT_BYTE) ~= 0
end
