-- This file decides on a sliding log.

-- The log as it is at the time of an op, which is stored only if the op changes something. The time on
-- the log's own scale is stamp, and the rest are as in log.
local view = { at = 0, offset = 0, rate = 0, stamp = 0, head = 0, dropped = 0, oldestStamp = 0 }

-- Brings the view to the time of op. It returns the units in use, and whether the view must be kept even
-- if nothing is charged. A short step back of the clock is waited out, and a long one keeps the usage.
local function advanceLog(op)
  local limit, now = op.limit, op.now
  local at, offset = log.at or now, log.offset
  local hasMoved = at - now > limit.recovery
  if hasMoved then offset = offset + at - now end
  if hasMoved or now > at then at = now end
  local head, dropped, oldestStamp, leftBy = log.head, log.dropped, log.oldestStamp, at + offset - limit.window
  if oldestStamp <= leftBy then
    head, dropped, oldestStamp = search(leftBy, nil, 1)
  end
  view.at, view.offset, view.stamp, view.rate = at, offset, at + offset, limit.quota > log.rate and limit.quota or log.rate
  view.head, view.dropped, view.oldestStamp = head, dropped, oldestStamp
  local used = (log.newestTotal - dropped) % WRAP - (log.trailer and log.trailer.excessFrom(head) or 0)
  if used < 0 then error('DAMAGED') end
  return used, hasMoved
end

-- Makes the view the log's state, with the given rate.
local function keepView(rate)
  log.at, log.offset, log.rate = view.at, view.offset, rate
  log.head, log.dropped, log.oldestStamp = view.head, view.dropped, view.oldestStamp
  if log.trailer then log.trailer.dropBefore(log.head) end
end

-- Marks the log as changed by op. One that has become empty is deleted at once.
local function markChanged(op)
  local life, minTTL = log.newestStamp - log.offset + op.limit.window - op.now, op.minTTL or 1
  log.ttl = life > minTTL and life or minTTL
  if log.head == log.count then closeLog() end
end

-- Returns the record of the view. It ends with two stamps: that of the entry whose leaving brings the log
-- down to the level that the caller waits for, and the newest.
local function logRecord(used, level)
  local awaited = level > 0 and entry((search(-EXACT, level, 1))) or log.newestStamp
  return pack(LOG_HEADER, VERSION, SLIDING_LOG, view.at, used, view.offset, view.rate, awaited, log.newestStamp)
end

-- The twin of algo.Limit's Owed. It adds to the units in use the quotas of a debt that have no entries.
local function owedOnLog(limit, used)
  if used <= limit.quota then return used end
  local owed, isBeforeRest, stamp, total = used, false, log.newestStamp, log.newestTotal
  for i = log.count - 1, view.head, -1 do
    if stamp <= view.stamp then break end
    local previous, before = view.stamp - limit.window, view.dropped
    if i > view.head then previous, before = entry(i - 1) end
    local held = (total - before) % WRAP - (log.trailer and log.trailer.excessAt(i) or 0)
    if held < 0 or previous >= stamp then error('DAMAGED') end
    local isLastQuota = stamp - previous ~= limit.window or isBeforeRest and held <= log.rate
    if isLastQuota then
      local windows = muladddiv(stamp - math.max(previous, view.stamp), 1, limit.window - 1, limit.window)
      owed = owed + windows * math.min(held, log.rate)
    end
    isBeforeRest, stamp, total = not isLastQuota, previous, before
  end
  return math.max(used, math.min(owed, MAX_DEBT))
end

local function decideOnLog(op, need, cost)
  local fault = log.key ~= op.key and openLog(op.key)
  if fault then return fault .. NO_STAMPS, {} end
  local capacity, storedAt = op.capacity, log.at
  local used, hasMoved = advanceLog(op)
  local level, refusal = used + cost == capacity and used - 1 or 0, nil

  if capacity == 0 or need > capacity - used then
    level, cost, refusal = capacity - need, 0, { used = used, storedAt = storedAt or op.now }
    -- A look with no capacity is a reading. That of a refused charge is never used, so it skips the walk through the debt.
    if capacity == 0 and need == 0 and (op.cost == 0 or op.verb == ADJUST) then refusal.used = owedOnLog(op.limit, used) end
    local book = readBook(op)
    if book then
      local back = { all = 0, refundable = 0 }
      for _, charge in ipairs(book.open) do
        if charge.stamp > view.stamp - op.limit.window then
          back.all, back.refundable = math.min(back.all + charge.all, used), math.min(back.refundable + charge.refundable, used)
        end
      end
      refusal.back = back
      if level >= 0 and level + back.all < used then level = level + back.all end -- The wait is for the final charges.
    end
  end

  local record = logRecord(used, level)
  if cost > 0 or hasMoved then
    keepView((cost > 0 or used == 0) and op.limit.quota or view.rate)
    if cost > 0 then add(view.stamp, cost) end
    markChanged(op)
  end
  return record, refusal, cost > 0 and (op.isOpen or mayMark(op)) and log.newestStamp
end

-- Damage that a step comes upon is the fault of that key alone, and the log's changes are dropped.
local function damageOf(problem)
  if not string.find(tostring(problem), 'DAMAGED') then error(problem) end
  log.key, log.ttl = false, false
  return faultOf('') .. NO_STAMPS
end

function decideLog(op, need, cost)
  local ok, record, refusal, stamp = pcall(decideOnLog, op, need, cost)
  if not ok then return damageOf(record), {} end
  return record, refusal, stamp
end
