-- The twin of algo.Ledger, which most keys do not have. Beside that one's fields, an open charge has
-- the time at which it becomes final by itself, in case its server has died. That time and keepUntil
-- are by the Redis server's clock. newLedgers returns the functions on a ledger.
local function newLedgers()
  local HEADER, HEADER_BYTES, KIND = '<BBdddBB', 28, 7
  local OPEN, OPEN_BYTES, DIP, DIP_BYTES = '<dddddd', 48, '<dd', 16
  local MAX_ENTRIES, OPEN_FOR = 32, 600e6
  local ledger = {}

  local function empty()
    return { open = {}, dips = {}, resetOrder = 0, resetAt = 0, keepUntil = 0 }
  end

  -- A value that is no ledger counts as none, because no usage is kept in it.
  function ledger.parse(value)
    if #value < HEADER_BYTES then return false end
    local book = empty()
    local version, kind, opens, dips, pos
    version, kind, book.resetOrder, book.resetAt, book.keepUntil, opens, dips, pos = unpack(HEADER, value)
    if version ~= VERSION or kind ~= KIND or #value ~= HEADER_BYTES + opens * OPEN_BYTES + dips * DIP_BYTES then
      return false
    end
    for _ = 1, opens do
      local firstOrder, lastOrder, stamp, all, refundable, finalAt
      firstOrder, lastOrder, stamp, all, refundable, finalAt, pos = unpack(OPEN, value, pos)
      if finalAt > serverNow then
        book.open[#book.open + 1] = {
          firstOrder = firstOrder, order = lastOrder, stamp = stamp, all = all, refundable = refundable, finalAt = finalAt,
        }
      end
    end
    for i = 1, dips do
      local dipOrder, restored
      dipOrder, restored, pos = unpack(DIP, value, pos)
      book.dips[i] = { order = dipOrder, restored = restored }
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

  function ledger.addOpen(stamp, all, refundable)
    local open = edit().open
    open[#open + 1] = {
      firstOrder = order, order = order, stamp = stamp, all = all, refundable = refundable, finalAt = serverNow + OPEN_FOR,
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
      book.open, book.dips, book.resetOrder, book.resetAt = {}, {}, order, now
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

  function ledger.dipAfter(book, chargeOrder)
    for _, dip in ipairs(book.dips) do
      if chargeOrder ~= 0 and dip.order > chargeOrder then return dip end
    end
  end

  -- The life is how long the bucket's usage would have lasted without the refund.
  function ledger.addDip(at, restored, life)
    local book = edit()
    local dips = book.dips
    while #dips > 0 and dips[#dips].restored >= restored do
      dips[#dips] = nil
    end
    dips[#dips + 1] = { order = order, restored = restored }
    while #dips > 1 and dips[2].restored <= at do
      table.remove(dips, 1)
    end
    if #dips > MAX_ENTRIES then
      local i = narrowest(#dips - 2, function(i) return dips[i + 2].restored - dips[i].restored end)
      dips[i].order = table.remove(dips, i + 1).order
    end
    book.keepUntil = math.max(book.keepUntil, serverNow + life)
  end

  -- Hands the changed ledgers to the writes at the end of the batch.
  function ledger.saveAll()
    for key, book in pairs(books) do
      if book and book.changed then
        local parts = { pack(HEADER, VERSION, KIND, book.resetOrder, book.resetAt, book.keepUntil, #book.open, #book.dips) }
        local keepUntil = book.keepUntil
        for i, open in ipairs(book.open) do
          parts[i + 1] = pack(OPEN, open.firstOrder, open.order, open.stamp, open.all, open.refundable, open.finalAt)
          keepUntil = math.max(keepUntil, open.finalAt)
        end
        for _, dip in ipairs(book.dips) do
          parts[#parts + 1] = pack(DIP, dip.order, dip.restored)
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
