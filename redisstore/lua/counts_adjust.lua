-- The twin of algo.Limit's Adjust and AddLateCharge, for the states of counts.lua.
function adjustCounts(op)
  local s, limit, charge, delta = state, op.limit, op.charge, op.cost
  local _, fault = load(op, s)
  if fault then return fault end
  local used = advance(limit, s, op.now)
  if not used then return pack(STATE, 0, FAULT_CALENDAR, s.at, 0, 0, 0) end
  if used == 0 then s.rate = limit.quota end

  local isBucket, maxUsed = limit.kind <= LEAKY_BUCKET, op.capacity
  if delta > 0 and op.isLate and not isBucket and charge.at < s.start then -- Its window has passed.
    if limit.kind == SLIDING_COUNTER and charge.at >= s.start - limit.window then
      s.part = math.min(s.part + delta, maxUsed)
    end
  elseif delta > 0 then
    s.used = math.max(s.used, math.min(s.used + delta, maxUsed))
  else
    local book = readBook(op)
    refunds = refunds or newRefunds()
    if isBucket and s.rate > limit.quota and limit.quota > 0 then limit, charge = refunds.atRate(limit, charge, s.rate) end
    local before = isBucket and refunds.restoredAt(limit, s)
    local mustNote = isBucket and (charge.order == 0 or (book and ledger.restored(book, charge, s.at, 0) or charge.stamp) < before)
    refunds.refund(limit, s, book, charge, -delta)
    local after = mustNote and refunds.restoredAt(limit, s)
    if after and after < before then
      readBook(op, true)
      ledger.noteRefund(op, charge, s.at, before, after)
    end
  end
  save(op, s)
  return states[op.key], true
end
