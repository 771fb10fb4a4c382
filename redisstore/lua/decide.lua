-- Decides whether need fits op, and then charges its cost if mayCharge is set. The record goes to the
-- reply at slot r. It returns the refusal, if there is one.
local function decide(op, need, mayCharge, r)
  local record, refusal, stamp = op.limit.decide(op, need, mayCharge and op.cost or 0)
  local back = refusal and refusal.back
  reply[r] = record or ABSENT
  reply[r + 1] = mayCharge and not refusal and YES or back and pack('<Bdd', 0, back.all, back.refundable) or NO
  if stamp then
    readBook(op, true)
    ledger.addOpen(op, stamp)
  end
  return refusal
end
