-- The twin of algo.Ledger, which most keys do not have. Beside that one's fields, an open charge has
-- the time at which it becomes final by itself, in case its server has died. That time and keepUntil
-- are by the Redis server's clock.

-- The ledgers that have been read, by key, and the functions on them. Both are nil until they are needed.
local books, ledger

local function newLedger()
  local HEADER, HEADER_BYTES, KIND = '<BBdddBB', 28, 7
  local CHARGE, CHARGE_BYTES, REFUND, REFUND_BYTES = '<ddddddd', 56, '<dddd', 32
  local ledger = {}

  local function empty()
    return { open = {}, refunds = {}, resetOrder = 0, resetAt = 0, keepUntil = 0 }
  end

  -- A value that is no ledger counts as none, because no usage is kept in it.
  function ledger.parse(value)
    if #value < HEADER_BYTES then return false end
    local book = empty()
    local version, kind, opens, refunds, pos
    version, kind, book.resetOrder, book.resetAt, book.keepUntil, opens, refunds, pos = unpack(HEADER, value)
    if version ~= VERSION or kind ~= KIND or #value ~= HEADER_BYTES + opens * CHARGE_BYTES + refunds * REFUND_BYTES then
      return false
    end
    for _ = 1, opens do
      local firstOrder, order, stamp, at, all, refundable, finalAt
      firstOrder, order, stamp, at, all, refundable, finalAt, pos = unpack(CHARGE, value, pos)
      if finalAt > serverNow then
        book.open[#book.open + 1] = {
          firstOrder = firstOrder, order = order, stamp = stamp, at = at,
          all = all, refundable = refundable, finalAt = finalAt,
        }
      end
    end
    for i = 1, refunds do
      local after, before, sooner, drained
      after, before, sooner, drained, pos = unpack(REFUND, value, pos)
      book.refunds[i] = { after = after, before = before, sooner = sooner, drained = drained }
    end
    return book
  end

  -- Returns the ledger of op's key, which has been read already. It will be written back.
  local function edit(op)
    local key = keys[op.place + 1]
    local book = books[key] or empty()
    books[key], book.changed = book, true
    return book
  end

  local function narrowest(n, width)
    local best = 1
    for i = 2, n do
      if width(i) < width(best) then best = i end
    end
    return best
  end

  -- Each op takes longer than a microsecond, so the orders rise from one batch to the next.
  function ledger.orderOf(op)
    return serverNow + (op.place - op.place % 2) / 2
  end

  -- Adds a charge after all the open ones.
  local function append(open, charge)
    charge.firstOrder, charge.finalAt = charge.order, serverNow + OPEN_FOR
    open[#open + 1] = charge
    if #open > MAX_LEDGER_ENTRIES then
      local i = narrowest(#open - 1, function(i) return open[i + 1].order - open[i].firstOrder end)
      local older = table.remove(open, i)
      local joined = open[i]
      joined.firstOrder = older.firstOrder
      joined.all, joined.refundable = joined.all + older.all, joined.refundable + older.refundable
    end
  end

  -- If since is set, the charges with earlier stamps are dropped first, as their window has ended.
  function ledger.addOpen(op, stamp, since)
    local open = edit(op).open
    for i = since and #open or 0, 1, -1 do
      if open[i].stamp < since then table.remove(open, i) end
    end
    append(open, {
      order = ledger.orderOf(op), stamp = stamp, at = op.now, all = op.cost, refundable = op.isRefundable and op.cost or 0,
    })
  end

  function ledger.reopen(op)
    local charge, open = op.charge, edit(op).open
    for _, later in ipairs(open) do
      if later.order >= charge.order then
        later.firstOrder = math.min(later.firstOrder, charge.order)
        later.all, later.refundable = later.all + charge.all, later.refundable + charge.refundable
        return
      end
    end
    append(open, charge)
  end

  function ledger.close(book, charge)
    for i, open in ipairs(book.open) do
      if open.firstOrder <= charge.order and charge.order <= open.order then
        open.all, open.refundable, book.changed = open.all - charge.all, open.refundable - charge.refundable, true
        if open.all <= 0 then table.remove(book.open, i) end
        return
      end
    end
  end

  -- The life is how long the usage would have lasted.
  function ledger.noteReset(op, life)
    local book = edit(op)
    book.open = {}
    if life > 0 then
      book.refunds, book.resetOrder, book.resetAt = {}, ledger.orderOf(op), op.now
      book.keepUntil = math.max(book.keepUntil, serverNow + life)
    end
  end

  function ledger.isReset(book, charge)
    if charge.order == 0 then
      return book.resetOrder ~= 0 and charge.stamp < book.resetAt
    end
    return charge.order < book.resetOrder
  end

  function ledger.restored(book, charge, drainTime)
    local restored = charge.stamp
    for _, refund in ipairs(book.refunds) do
      if refund.after < charge.order and charge.order < refund.before then
        restored = math.max(restored - refund.sooner, charge.at)
      end
    end
    if restored == charge.stamp then return restored end
    return math.max(restored, math.min(charge.at + drainTime, charge.stamp))
  end

  -- The refund has moved the time at which the bucket is restored from before to after.
  function ledger.noteRefund(op, at, before, after)
    local book = edit(op)
    local refunds = book.refunds
    local drained = math.max(before, #refunds > 0 and refunds[#refunds].drained or before)
    while #refunds > 0 and refunds[1].drained <= at do
      table.remove(refunds, 1)
    end
    refunds[#refunds + 1] = { after = op.charge.order, before = ledger.orderOf(op), sooner = before - after, drained = drained }
    if #refunds > MAX_LEDGER_ENTRIES then
      local newer = { [#refunds + 1] = 0 }
      for i = #refunds, 1, -1 do
        newer[i] = newer[i + 1] + refunds[i].sooner
      end
      local i = narrowest(#refunds - 1, function(i) return 1 - newer[i + 2] / newer[i] end)
      local older = table.remove(refunds, i)
      local joined = refunds[i]
      joined.after, joined.sooner = math.min(joined.after, older.after), math.min(joined.sooner + older.sooner, MAX_RECOVERY)
    end
    book.keepUntil = math.max(book.keepUntil, serverNow + math.max(before - op.now, op.minTTL or 1))
  end

  -- Hands the changed ledgers to the writes at the end of the batch.
  function ledger.saveAll()
    for key, book in pairs(books) do
      if book and book.changed then
        local parts = { pack(HEADER, VERSION, KIND, book.resetOrder, book.resetAt, book.keepUntil, #book.open, #book.refunds) }
        local keepUntil = book.keepUntil
        for i, open in ipairs(book.open) do
          parts[i + 1] = pack(CHARGE, open.firstOrder, open.order, open.stamp, open.at, open.all, open.refundable, open.finalAt)
          keepUntil = math.max(keepUntil, open.finalAt)
        end
        for _, refund in ipairs(book.refunds) do
          parts[#parts + 1] = pack(REFUND, refund.after, refund.before, refund.sooner, refund.drained)
        end
        states[key], ttls[key] = keepUntil > serverNow and table.concat(parts), keepUntil - serverNow
      end
    end
  end

  return ledger
end

-- Returns the ledger of op's key, or false if it has none. The functions of ledger can be used once it
-- has found one, or has been told that op will write one.
local function readBook(op, willWrite)
  local key = keys[op.place + 1]
  books = books or {}
  local value = books[key] == nil and pcallRedis('GET', key)
  local isStored = type(value) == 'string'
  if not ledger and (isStored or willWrite) then ledger = newLedger() end
  books[key] = books[key] or isStored and ledger.parse(value)
  return books[key]
end
