-- The twin of store.Measure. It returns the units of op's key that are final, and those that are open.
local function measure(op)
  local capacity = op.capacity
  op.capacity = 0 -- Every look is refused then, and a refusal has both.
  local _, refusal = op.limit.decide(op, 0, 0)
  op.capacity = capacity
  local open = refusal.back and refusal.back.all or 0
  return (refusal.used or 0) - open, open
end

-- Decides whether need fits op, and then charges its cost if mayCharge is set. The record goes to the
-- reply at slot r. It returns the refusal, if there is one.
local function decide(op, need, mayCharge, r)
  local record, refusal, stamp, since = op.limit.decide(op, need, mayCharge and op.cost or 0)
  local back = refusal and refusal.back
  reply[r] = record or ABSENT
  reply[r + 1] = mayCharge and not refusal and YES or back and pack('<Bdd', 0, back.all, back.refundable) or NO
  if stamp then
    local book = readBook(op, true)
    if book then reply[r + 1] = pack('<Bdd', 1, history.mark(book, op.limit, stamp), book.era) end
    if op.isOpen then ledger.addOpen(op, stamp, since) end
  end
  if op.isMeasured then reply[r + 1] = reply[r + 1] .. pack('<ddd', 0, measure(op)) end
  return refusal
end
