-- The twin of algo.Limit's Adjust and AddLateCharge, for the states of counts.lua.
function adjustCounts(op)
  local s, limit, charge, delta = state, op.limit, op.charge, op.cost
  local _, fault = load(op, s)
  if fault then return fault end
  local isBucket, maxUsed, storedAt = limit.kind <= LEAKY_BUCKET, op.capacity, s.at
  local storedRate = s.ofOtherPlan and delta < 0 and select(6, unpack(STATE, s.ofOtherPlan))
  local keepsPlan = storedRate and storedRate < s.rate
  if keepsPlan then s.rate, s.ofOtherPlan = storedRate, false end
  local used = advance(limit, s, op.now)
  if not used then return pack(STATE, 0, FAULT_CALENDAR, s.at, 0, 0, 0) end
  if s.ofOtherPlan then noteRate(op, s) end
  if used == 0 then s.rate = limit.quota end

  if delta > 0 and op.isLate and not isBucket and charge.at < s.start then -- Its window has passed.
    if limit.kind == SLIDING_COUNTER and charge.at >= s.start - limit.window then
      s.part = math.min(s.part + delta, maxUsed)
    end
  elseif delta > 0 then
    s.used = math.max(s.used, math.min(s.used + delta, maxUsed))
  else
    local book = readBook(op)
    refunds = refunds or newRefunds()
    local before = isBucket and s.rate > 0 and refunds.restoredAt(limit, s)
    if before and limit.quota < s.rate and charge.order ~= 0 and not (book and #book.changes > 0) then
      charge.stamp = math.min(charge.stamp, charge.at + muladddiv(-delta, limit.window, s.rate - 1, s.rate))
    end
    local restored = refunds.refund(limit, s, book, charge, -delta)
    local after = before and refunds.restoredAt(limit, s)
    local isLast = before and charge.order ~= 0 and charge.stamp >= before and (not book or history.eraOf(book, charge) == book.era)
    if before and after < before and not isLast then
      readBook(op, true)
      ledger.note(op, history.noteRefund, s.at, charge, restored, before, after, s.rate)
    end
  end
  if keepsPlan and s.used + s.part > 0 and storedAt < s.at then
    local drained, part = muladddiv(s.at - storedAt, s.rate, s.part, limit.window)
    s.at, s.used, s.part = storedAt, s.used + drained, part
  end
  save(op, s)
  return states[op.key], true
end
