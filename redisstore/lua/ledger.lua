-- The twin of algo.Ledger, which most keys do not have. An open charge's finalAt and a ledger's keepUntil
-- are by the Redis server's clock.

-- The ledgers that have been read, by key, and the functions on them. All are nil until they are needed.
local books, ledger, history

local function newLedger()
  local HEADER, HEADER_BYTES, KIND = '<BBBBBBd', 14, 7
  local CHARGE, CHARGE_BYTES, HISTORY, HISTORY_BYTES = '<dddddddd', 64, '<ddddd', 40
  local BASE, BASE_BYTES, RUN, RUN_BYTES, CHANGE, CHANGE_BYTES = '<dd', 16, '<dddd', 32, '<ddd', 24
  local ledger = {}

  local function empty()
    return { open = {}, bases = {}, runs = {}, changes = {}, era = 0, resetEra = 0, keepUntil = 0 }
  end

  -- Reports whether the arithmetic is safe on the numbers: all are whole, and none is far beyond the exact range.
  local function areSound(a, b, c, d)
    return a % 1 + b % 1 + c % 1 + d % 1 == 0 and a * a + b * b + c * c + d * d < 2 ^ 112
  end

  -- A value that is no ledger counts as none, because no usage is kept in it.
  function ledger.parse(value)
    if #value < HEADER_BYTES then return false end
    local book = empty()
    local version, kind, opens, bases, runs, changes, pos
    version, kind, opens, bases, runs, changes, book.keepUntil, pos = unpack(HEADER, value)
    local historyBytes = bases > 0 and HISTORY_BYTES + bases * BASE_BYTES + runs * RUN_BYTES + changes * CHANGE_BYTES or 0
    if version ~= VERSION or kind ~= KIND or #value ~= HEADER_BYTES + opens * CHARGE_BYTES + historyBytes
        or not areSound(book.keepUntil, 0, 0, 0) then
      return false
    end
    for _ = 1, opens do
      local firstOrder, order, stamp, at, era, all, refundable, finalAt
      firstOrder, order, stamp, at, era, all, refundable, finalAt, pos = unpack(CHARGE, value, pos)
      if not (areSound(firstOrder, order, stamp, at) and areSound(era, all, refundable, finalAt)) then return false end
      if finalAt > serverNow then
        book.open[#book.open + 1] = {
          firstOrder = firstOrder, order = order, stamp = stamp, at = at, era = era,
          all = all, refundable = refundable, finalAt = finalAt,
        }
      end
    end
    if bases == 0 then return book end
    book.era, book.resetEra, book.ends, book.rate, book.topRate, pos = unpack(HISTORY, value, pos)
    if not (book.era > 0 and areSound(book.era, book.resetEra, book.ends, 0) and areSound(book.rate, book.topRate, 0, 0)) then
      return false
    end
    for i = 1, bases do
      local stamp, era
      stamp, era, pos = unpack(BASE, value, pos)
      if not areSound(stamp, era, 0, 0) then return false end
      book.bases[i] = { stamp = stamp, era = era }
    end
    for i = 1, runs do
      local era, stamp, sooner, start
      era, stamp, sooner, start, pos = unpack(RUN, value, pos)
      if not areSound(era, stamp, sooner, start) then return false end
      book.runs[i] = { era = era, stamp = stamp, sooner = sooner, start = start }
    end
    for i = 1, changes do
      local era, at, rate
      era, at, rate, pos = unpack(CHANGE, value, pos)
      if not areSound(era, at, rate, 0) or rate < math.min(i - 1, 1) then return false end
      book.changes[i] = { era = era, at = at, rate = rate }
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

  -- Each op takes longer than a microsecond, so the orders rise from one batch to the next.
  function ledger.orderOf(op)
    return serverNow + (op.place - op.place % 2) / 2
  end

  -- Makes a change to the history of op's key, with one of the functions of history that take an order.
  function ledger.note(op, note, ...)
    local book = edit(op)
    note(book, ledger.orderOf(op), ...)
    book.keepUntil = math.max(book.keepUntil, serverNow + math.max(book.ends - op.now, op.minTTL or 1))
  end

  -- Adds a charge after all the open ones.
  local function append(open, charge)
    charge.firstOrder, charge.finalAt = charge.order, serverNow + OPEN_FOR
    open[#open + 1] = charge
    if #open > MAX_LEDGER_ENTRIES then
      local i = narrowest(#open - 1, function(i) return open[i + 1].order - open[i].firstOrder end)
      local older = table.remove(open, i)
      local joined = open[i]
      joined.firstOrder, joined.finalAt = older.firstOrder, math.max(joined.finalAt, older.finalAt)
      joined.all, joined.refundable = joined.all + older.all, joined.refundable + older.refundable
    end
  end

  -- If since is set, the charges with earlier stamps are dropped first, as their window has ended.
  function ledger.addOpen(op, stamp, since)
    local book = edit(op)
    local open = book.open
    for i = since and #open or 0, 1, -1 do
      if open[i].stamp < since then table.remove(open, i) end
    end
    append(open, {
      order = ledger.orderOf(op), stamp = stamp, at = op.now, era = book.era,
      all = op.cost, refundable = op.isRefundable and op.cost or 0,
    })
  end

  function ledger.reopen(op)
    local charge, book = op.charge, edit(op)
    local open = book.open
    charge.era, charge.mark = book.era, 0
    for _, later in ipairs(open) do
      if later.order >= charge.order then
        later.firstOrder, later.finalAt = math.min(later.firstOrder, charge.order), serverNow + OPEN_FOR
        later.all, later.refundable = later.all + charge.all, later.refundable + charge.refundable
        return
      end
    end
    append(open, charge)
  end

  local function holding(book, charge)
    for i, open in ipairs(book.open) do
      if open.firstOrder <= charge.order and charge.order <= open.order then return open, i end
    end
  end

  function ledger.keepOpen(book, charge)
    local open = holding(book, charge)
    if open then open.finalAt, book.changed = serverNow + OPEN_FOR, true end
  end

  function ledger.close(book, charge)
    local open, i = holding(book, charge)
    if not open then return end
    open.all, open.refundable, book.changed = open.all - charge.all, open.refundable - charge.refundable, true
    if open.all <= 0 then table.remove(book.open, i) end
  end

  -- Hands the changed ledgers to the writes at the end of the batch.
  function ledger.saveAll()
    for key, book in pairs(books) do
      if book and book.changed then
        local keepUntil = book.keepUntil
        local parts = { pack(HEADER, VERSION, KIND, #book.open, #book.bases, #book.runs, #book.changes, keepUntil) }
        for i, open in ipairs(book.open) do
          parts[i + 1] = pack(CHARGE, open.firstOrder, open.order, open.stamp, open.at, open.era, open.all, open.refundable, open.finalAt)
          keepUntil = math.max(keepUntil, open.finalAt)
        end
        if #book.bases > 0 then
          parts[#parts + 1] = pack(HISTORY, book.era, book.resetEra, book.ends, book.rate, book.topRate)
        end
        for _, base in ipairs(book.bases) do
          parts[#parts + 1] = pack(BASE, base.stamp, base.era)
        end
        for _, run in ipairs(book.runs) do
          parts[#parts + 1] = pack(RUN, run.era, run.stamp, run.sooner, run.start)
        end
        for _, change in ipairs(book.changes) do
          parts[#parts + 1] = pack(CHANGE, change.era, change.at, change.rate)
        end
        states[key], ttls[key] = keepUntil > serverNow and table.concat(parts), keepUntil - serverNow
      end
    end
  end

  return ledger
end

-- Returns the ledger of op's key, or false if it has none. The functions of ledger and history can be used once
-- it has found one, or has been told that op will write one.
local function readBook(op, willWrite)
  local key = keys[op.place + 1]
  books = books or {}
  local value = books[key] == nil and pcallRedis('GET', key)
  local isStored = type(value) == 'string'
  if not ledger and (isStored or willWrite) then ledger, history = newLedger(), newHistory() end
  books[key] = books[key] or isStored and ledger.parse(value)
  return books[key]
end

-- Reports whether the charge that op has just made may get a mark. A window's or a log's does only at the
-- instant of a reset. By the server's clock, that must have been in this batch.
local function mayMark(op)
  return (op.limit.kind <= LEAKY_BUCKET or op.minTTL or books and books[keys[op.place + 1]]) and readBook(op)
end
