-- This file changes what was charged: the twin of algo.Limit's Adjust and Reset.

local function adjustCounts(op)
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
    local before = isBucket and refunds.restoredAt(limit, s)
    local hasOthersBehind = isBucket and (book and ledger.restored(book, charge, 0) or charge.stamp) < before
    refunds.refund(limit, s, book, charge, -delta)
    local after = hasOthersBehind and refunds.restoredAt(limit, s)
    if after and after < before then
      readBook(op, true)
      ledger.noteRefund(op, s.at, before, after)
    end
  end
  save(op, s)
  return states[op.key], true
end

-- Makes the change of an op that adjusts, renews or resets. Its record goes to the reply at slot r.
function change(op, r)
  local kind, charge = op.limit.kind, op.charge
  if op.verb == RESET then
    local life = lifeOf(op.key)
    if readBook(op, life > 0) or life > 0 then ledger.noteReset(op, life) end
    states[op.key], states[keys[op.place + 2]] = false, false
    return
  end

  local before = op.isMeasured and measure(op)
  local record, isRead = kind == SLIDING_LOG and ABSENT .. NO_STAMPS, true
  if op.verb == RENEW or op.cost ~= 0 then
    local adjust = kind == SLIDING_LOG and adjustLog or kind == IN_FLIGHT and adjustInFlight or adjustCounts
    record, isRead = adjust(op)
  end
  reply[r], reply[r + 1] = record or ABSENT, NO
  if op.verb == RENEW then return end
  if op.cost ~= 0 then longestTTL = REPLY_KEPT end -- A change must not be made twice, however late.
  local book = isRead and charge.all > 0 and readBook(op)
  if book then ledger.close(book, charge) end
  if before then reply[r + 1] = NO .. pack('<ddd', before, measure(op)) end
end
