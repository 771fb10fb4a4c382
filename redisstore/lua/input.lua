-- This file reads the ops that wire.go writes.
--
-- An op has a verb, a limit, the time now, and a capacity, need and cost. For a change the capacity is
-- where debt stops growing, and the cost is the difference. Before each use it is given its key, and
-- that key's place in KEYS. The keys of its ledger and its ban follow that one. Only some ops have:
--   next                  the next op of the call
--   isOptional, isOpen, isRefundable, isLate, isMeasured
--                         as in remote.Op
--   minTTL                set if the limit has its own clock, so that the server cannot tell when it ends
--   ban, burst            the op on its ban's bucket, and the most that can be asked without an offence
--   charge                the charge that it changes: its stamp, order, time, era and mark, and its open units
--
-- A limit's calendar has the starts of five periods, and the number of the first.

-- Returns the op at that position of the input, the position after it, and whether its call goes on.
local function readOp(input, pos, now)
  local verb, kind, flags, quota, window, recovery, capacity, need, cost, after = unpack('<BBIdddddd', input, pos)
  local limit = { kind = kind, quota = quota, window = window, recovery = recovery, decide = false }
  local op = { verb = verb, limit = limit, now = now, capacity = capacity, need = need, cost = cost, key = '', place = 0 }
  if flags > 0 then
    local function has(flag) return flags % (2 * flag) >= flag end
    op.isOptional, op.isOpen, op.isRefundable, op.isLate = has(OPTIONAL), has(OPEN), has(REFUNDABLE), has(LATE)
    op.isMeasured = has(MEASURED)
    if has(CLOCK) then
      op.minTTL, op.now, after = OWN_CLOCK_TTL, unpack('<d', input, after)
    end
    if has(BAN) then
      local length
      op.burst, length, after = unpack('<dd', input, after)
      op.ban = {
        limit = { kind = TOKEN_BUCKET, quota = 1, window = 1, recovery = length },
        now = op.now, minTTL = op.minTTL, capacity = length, key = '',
      }
    end
    if has(CALENDAR) then
      local calendar = { unpack('<dddddd', input, after) }
      after, calendar.first = table.remove(calendar), table.remove(calendar)
      limit.calendar = calendar
    end
  end
  if verb == ADJUST or verb == RENEW then
    local order, at, era, mark, all, refundable
    order, at, era, mark, all, refundable, after = unpack('<dddddd', input, after)
    op.charge = { stamp = need, order = order, at = at, era = era, mark = mark, all = all, refundable = refundable }
  end
  return op, after, flags >= HAS_NEXT
end
