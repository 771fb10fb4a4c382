-- This file changes what was charged.

-- The twin of algo.Limit's Reset. A state that cannot be read is taken to be from now.
local function noteReset(op, life)
  local limit, value, at = op.limit, states[op.key], op.now
  local restored = limit.kind <= LEAKY_BUCKET and at + limit.recovery
  if value == nil then value = pcallRedis('GETRANGE', op.key, '0', format('%d', STATE_BYTES - 1)) end
  if type(value) == 'string' and #value >= STATE_BYTES then
    local version, kind, storedAt, used, part, rate = unpack(STATE, value)
    if version == VERSION and kind == limit.kind and storedAt * storedAt < 2 ^ 106 then
      at = math.max(at, storedAt)
      if kind <= LEAKY_BUCKET and used >= 0 and part >= 0 and part < limit.window and rate >= 1 and rate <= MAX_QUOTA
          and used / rate * limit.window <= 2 * MAX_RECOVERY then
        restored = storedAt + muladddiv(used, limit.window, part + rate - 1, rate)
      elseif kind == SLIDING_LOG or kind == SLIDING_COUNTER then
        life = math.max(life, limit.recovery)
      end
    end
  end
  if restored then
    ledger.note(op, history.noteBucketReset, at, restored)
  else
    ledger.note(op, history.noteReset, at, op.now + life)
  end
end

-- Makes the change of an op that is no decision. Its record goes to the reply at slot r.
function change(op, r)
  local kind, charge = op.limit.kind, op.charge
  if op.verb == RESET then
    local life = lifeOf(op.key)
    local book = readBook(op, life > 0)
    if book then book.open, book.changed = {}, true end
    if life > 0 then noteReset(op, life) end
    states[op.key], states[keys[op.place + 2]] = false, false
    return
  elseif op.verb == LIFT_BAN then -- It stores the twin of store.LiftedBan, for as long as the overrun lasts.
    local key, life = keys[op.place + 2], lifeOf(op.key)
    states[key], ttls[key] = life > 0 and pack(STATE, VERSION, TOKEN_BUCKET, op.now - 1, 2, 0, 2), life
    return
  end

  local before = op.isMeasured and measure(op)
  local record, isRead = kind == SLIDING_LOG and ABSENT .. NO_STAMPS, true
  if op.verb == RENEW and kind == IN_FLIGHT or op.cost ~= 0 then
    local adjust = kind == SLIDING_LOG and adjustLog or kind == IN_FLIGHT and adjustInFlight or adjustCounts
    record, isRead = adjust(op)
  end
  reply[r], reply[r + 1] = record or ABSENT, NO
  if op.verb == RENEW then
    local book = kind ~= IN_FLIGHT and readBook(op)
    if book then ledger.keepOpen(book, charge) end
    return
  end
  if op.cost ~= 0 then longestTTL = REPLY_KEPT end -- A change must not be made twice, however late.
  if op.isOpen then -- The charge was made during an outage, and is still open.
    readBook(op, true)
    ledger.reopen(op)
  elseif isRead and charge.all > 0 then
    local book = readBook(op)
    if book then ledger.close(book, charge) end
  end
  local book = op.isLate and readBook(op)
  if book then reply[r + 1] = pack('<Bdd', 1, 0, book.era) end -- Its refunds will need the era.
  if before then reply[r + 1] = reply[r + 1] .. pack('<ddd', before, measure(op)) end
end
