-- The twin of algo.Ledger, which most keys do not have. Beside that one's fields, an open charge has
-- the time at which it becomes final by itself, in case its server has died. That time and keepUntil
-- are by the Redis server's clock. newLedgers returns the functions on a ledger.
local function newLedgers()
  local HEADER, HEADER_BYTES, KIND = '<BBdddBB', 28, 7
  local OPEN, OPEN_BYTES, REFUND, REFUND_BYTES = '<ddddddd', 56, '<dddd', 32
  local MAX_ENTRIES, OPEN_FOR = 32, 600e6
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
    if version ~= VERSION or kind ~= KIND or #value ~= HEADER_BYTES + opens * OPEN_BYTES + refunds * REFUND_BYTES then
      return false
    end
    for _ = 1, opens do
      local firstOrder, lastOrder, stamp, at, all, refundable, finalAt
      firstOrder, lastOrder, stamp, at, all, refundable, finalAt, pos = unpack(OPEN, value, pos)
      if finalAt > serverNow then
        book.open[#book.open + 1] = {
          firstOrder = firstOrder, order = lastOrder, stamp = stamp, at = at,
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

  -- Returns the current op's ledger, which will be written back.
  local function edit()
    local book = readBook() or empty()
    books[bookKey], book.changed = book, true
    return book
  end

  local function narrowest(n, width)
    local best = 1
    for i = 2, n do
      if width(i) < width(best) then best = i end
    end
    return best
  end

  function ledger.addOpen(at, stamp, all, refundable)
    local open = edit().open
    open[#open + 1] = {
      firstOrder = order, order = order, stamp = stamp, at = at,
      all = all, refundable = refundable, finalAt = serverNow + OPEN_FOR,
    }
    if #open > MAX_ENTRIES then
      local i = narrowest(#open - 1, function(i) return open[i + 1].order - open[i].firstOrder end)
      local older = table.remove(open, i)
      local joined = open[i]
      joined.firstOrder = older.firstOrder
      joined.all, joined.refundable = joined.all + older.all, joined.refundable + older.refundable
    end
  end

  function ledger.close(chargeOrder, all, refundable)
    local book = readBook()
    for i, open in ipairs(book and book.open or {}) do
      if open.firstOrder <= chargeOrder and chargeOrder <= open.order then
        open.all, open.refundable, book.changed = open.all - all, open.refundable - refundable, true
        if open.all <= 0 then table.remove(book.open, i) end
        return
      end
    end
  end

  -- The life is how long the usage would have lasted, or 0 if the key had none.
  function ledger.noteReset(now, life)
    if life > 0 then
      local book = edit()
      book.open, book.refunds, book.resetOrder, book.resetAt = {}, {}, order, now
      book.keepUntil = math.max(book.keepUntil, serverNow + life)
    elseif readBook() then
      edit().open = {}
    end
  end

  function ledger.isReset(book, stamp, chargeOrder)
    if chargeOrder == 0 then
      return book.resetOrder ~= 0 and stamp < book.resetAt
    end
    return chargeOrder < book.resetOrder
  end

  function ledger.restored(book, stamp, chargeOrder, chargeAt, drainTime)
    local restored = stamp
    for _, refund in ipairs(book.refunds) do
      if refund.after < chargeOrder and chargeOrder < refund.before then
        restored = math.max(restored - refund.sooner, chargeAt)
      end
    end
    if restored == stamp then return stamp end
    return math.max(restored, math.min(chargeAt + drainTime, stamp))
  end

  -- The life is how long the bucket's usage would have lasted without the refund.
  function ledger.noteRefund(at, before, after, life)
    local book = edit()
    local refunds = book.refunds
    local drained = math.max(before, #refunds > 0 and refunds[#refunds].drained or before)
    while #refunds > 0 and refunds[1].drained <= at do
      table.remove(refunds, 1)
    end
    refunds[#refunds + 1] = { after = chargeOrder, before = order, sooner = before - after, drained = drained }
    if #refunds > MAX_ENTRIES then
      local newer = { [#refunds + 1] = 0 }
      for i = #refunds, 1, -1 do
        newer[i] = newer[i + 1] + refunds[i].sooner
      end
      local i = narrowest(#refunds - 1, function(i) return 1 - newer[i + 2] / newer[i] end)
      local older = table.remove(refunds, i)
      local joined = refunds[i]
      joined.after, joined.sooner = math.min(joined.after, older.after), math.min(joined.sooner + older.sooner, MAX_RECOVERY)
    end
    book.keepUntil = math.max(book.keepUntil, serverNow + life)
  end

  -- Hands the changed ledgers to the writes at the end of the batch.
  function ledger.saveAll()
    for key, book in pairs(books) do
      if book and book.changed then
        local parts = { pack(HEADER, VERSION, KIND, book.resetOrder, book.resetAt, book.keepUntil, #book.open, #book.refunds) }
        local keepUntil = book.keepUntil
        for i, open in ipairs(book.open) do
          parts[i + 1] = pack(OPEN, open.firstOrder, open.order, open.stamp, open.at, open.all, open.refundable, open.finalAt)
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

-- Returns the functions on a ledger. They are made only for a batch that needs them.
local function ledgers()
  ledgerFunctions = ledgerFunctions or newLedgers()
  return ledgerFunctions
end

-- Returns the current op's ledger, or false if it has none.
function readBook()
  local book = books[bookKey]
  if book == nil then
    local value = pcallRedis('GET', bookKey)
    book = type(value) == 'string' and ledgers().parse(value)
    books[bookKey] = book
  end
  return book
end
