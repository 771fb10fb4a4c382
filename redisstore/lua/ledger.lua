-- The twin of algo.Ledger, which most keys do not have. Beside that one's fields, an open charge has
-- the time at which it becomes final by itself, in case its server has died. That time and keepUntil
-- are by the Redis server's clock.

-- The ledgers that have been read, by key, and the functions on them. Both are nil until they are needed.
local books, ledger

local function newLedger()
  local HEADER, HEADER_BYTES, KIND = '<BBdddBBd', 36, 7
  local CHARGE, CHARGE_BYTES, REFUND, REFUND_BYTES = '<ddddddd', 56, '<ddddddd', 56
  local STEP, STEP_BYTES = '<dd', 16
  local ledger = {}

  local function empty()
    return { open = {}, refunds = {}, steps = {}, resetOrder = 0, resetAt = 0, resets = 0, keepUntil = 0 }
  end

  -- A value that is no ledger counts as none, because no usage is kept in it.
  function ledger.parse(value)
    if #value < HEADER_BYTES then return false end
    local book = empty()
    local version, kind, opens, refunds, pos
    version, kind, book.resetOrder, book.resetAt, book.keepUntil, opens, refunds, book.resets, pos = unpack(HEADER, value)
    local steps = (#value - HEADER_BYTES - opens * CHARGE_BYTES - refunds * REFUND_BYTES) / STEP_BYTES
    if version ~= VERSION or kind ~= KIND or steps < 0 or steps > MAX_LEDGER_ENTRIES or steps % 1 ~= 0 then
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
      local after, before, start, sooner, drained, count, at
      after, before, start, sooner, drained, count, at, pos = unpack(REFUND, value, pos)
      book.refunds[i] = { after = after, before = before, start = start, sooner = sooner, drained = drained, count = count, at = at }
    end
    for i = 1, steps do
      local before, sooner
      before, sooner, pos = unpack(STEP, value, pos)
      book.steps[i] = { before = before, sooner = sooner }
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
    local best, least = 1, width(1)
    for i = 2, n do
      local w = width(i)
      if w < least then best, least = i, w end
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

  local function cheapestJoin(book)
    local refunds = book.refunds
    if refunds[2].before <= book.resetOrder then return 1 end
    local newer = { [#refunds + 1] = 0 }
    for i = #refunds, 1, -1 do
      newer[i] = newer[i + 1] + refunds[i].sooner
    end
    return narrowest(#refunds - 1, function(i) return 1 - newer[i + 2] / newer[i] end)
  end

  local function addStep(steps, after, before, sooner)
    if #steps > 0 and before < steps[#steps].before then after, before = 0, steps[#steps].before + 2 end
    local first, split = math.min(after + 1, before), 1
    steps[#steps + 1] = { before = before, sooner = 0 }
    while steps[split].before < first do
      split = split + 1
    end
    table.insert(steps, split, { before = first, sooner = steps[split].sooner })
    for i = split + 1, #steps do
      steps[i].sooner = math.min(steps[i].sooner + sooner, MAX_RECOVERY)
    end
    while #steps > MAX_LEDGER_ENTRIES do
      local i = narrowest(#steps - 1, function(i) return math.abs(steps[i].sooner - steps[i + 1].sooner) end)
      local older = table.remove(steps, i)
      steps[i].sooner = math.max(steps[i].sooner, older.sooner)
    end
  end

  local function mostSooner(book, first, last)
    local sooner = #book.steps == 0 and MAX_RECOVERY or 0
    for _, step in ipairs(book.steps) do
      if first < step.before then sooner = math.max(sooner, step.sooner) end
      if last < step.before then break end
    end
    return sooner
  end

  -- Lists a refund that op has made at a time, to a bucket that would have been restored at another.
  -- The refunded charge's order is at least earliest.
  local function addRefund(op, refund, earliest, at, restored)
    local book = edit(op)
    local refunds = book.refunds
    refund.before, refund.count, refund.at = ledger.orderOf(op), 1, at
    refund.drained = math.max(restored, #refunds > 0 and refunds[#refunds].drained or restored)
    while #refunds > 0 and refunds[1].drained <= at do
      table.remove(refunds, 1)
    end
    refunds[#refunds + 1] = refund
    if #refunds == 1 then
      book.steps = {}
    elseif #book.steps > 0 then
      addStep(book.steps, earliest, refund.before, refund.sooner)
    elseif #refunds > MAX_LEDGER_ENTRIES then
      for _, each in ipairs(refunds) do
        addStep(book.steps, each.after, each.before, each.sooner)
      end
    end
    if #refunds > MAX_LEDGER_ENTRIES then
      local i = cheapestJoin(book)
      local older = table.remove(refunds, i)
      local joined = refunds[i]
      joined.after, joined.start = math.min(joined.after, older.after), math.min(joined.start, older.start)
      joined.sooner = math.min(joined.sooner + older.sooner, MAX_RECOVERY)
      joined.count = math.min(joined.count + older.count, MAX_BUCKET_MARK + 1)
    end
    book.keepUntil = math.max(book.keepUntil, serverNow + math.max(restored - op.now, op.minTTL or 1))
  end

  -- The life is how long the reset at that time matters. Only a bucket has the time at which it would have
  -- been restored.
  function ledger.noteReset(op, life, at, restored)
    local book = edit(op)
    book.open = {}
    if life == 0 then return end
    if book.resetOrder == 0 or at > book.resetAt then book.resets, book.resetAt = 0, at end
    book.resetOrder, book.resets = ledger.orderOf(op), math.min(book.resets + 1, MAX_MARK + 1)
    book.keepUntil = math.max(book.keepUntil, serverNow + life)
    if restored then addRefund(op, { after = 0, start = at - MAX_RECOVERY, sooner = MAX_RECOVERY }, 0, at, restored) end
  end

  -- Returns the mark of the charge that op has just made.
  function ledger.mark(book, op, stamp)
    if op.limit.kind > LEAKY_BUCKET then return stamp == book.resetAt and math.min(book.resets, MAX_MARK) or 0 end
    local mark = 0
    for _, refund in ipairs(book.refunds) do
      if refund.drained >= stamp then mark = mark + refund.count end
    end
    return mark
  end

  -- It also does the job of isSinceReset. Only a bare receipt has a mark here.
  function ledger.isReset(book, limit, charge)
    if charge.order ~= 0 then
      return charge.order < book.resetOrder
    elseif charge.mark > 0 and limit.kind > LEAKY_BUCKET then
      return charge.mark ~= book.resets or charge.stamp ~= book.resetAt
    end
    return book.resetOrder ~= 0 and charge.stamp <= book.resetAt
  end

  local function moved(refund, restored)
    return math.max(restored - refund.sooner, math.min(restored, refund.start))
  end

  -- Returns the index of the first refund that may have come after the charge, and the order of the one before.
  local function firstRefundSince(book, charge)
    local first, mark, earliest = 1, charge.mark, 0
    for i, refund in ipairs(book.refunds) do
      if refund.drained >= charge.stamp then mark = mark - refund.count end
      if mark < 0 then break end
      first, earliest = i + 1, refund.before
    end
    return first, earliest
  end

  local function restoredBare(book, charge, at, drainTime)
    local first, earliest = firstRefundSince(book, charge)
    local restored, rounding, previous = charge.stamp, #book.refunds + 1 - first, book.refunds[first - 1]
    local isReset = false
    for i = first, #book.refunds do
      restored = moved(book.refunds[i], restored)
      isReset = isReset or book.refunds[i].sooner == MAX_RECOVERY
    end
    restored = math.max(restored, charge.stamp - mostSooner(book, earliest, EXACT))
    if previous and not isReset and previous.at <= at then
      restored = math.max(restored, math.min(previous.at + drainTime, charge.stamp))
    end
    local whole = math.min(at + drainTime, charge.stamp)
    return restored < whole and restored + rounding >= whole and whole or restored
  end

  function ledger.restored(book, charge, at, drainTime)
    if charge.order == 0 then return restoredBare(book, charge, at, drainTime) end
    local restored = charge.stamp
    for _, refund in ipairs(book.refunds) do
      if refund.after < charge.order and charge.order < refund.before then
        restored = math.max(refund.after == 0 and moved(refund, restored) or restored - refund.sooner, charge.at)
      end
    end
    if restored == charge.stamp then return restored end
    restored = math.max(restored, charge.stamp - mostSooner(book, charge.order, charge.order))
    return math.max(restored, math.min(charge.at + drainTime, charge.stamp))
  end

  -- The refund of charge has moved the time at which the bucket is restored from before to after.
  function ledger.noteRefund(op, charge, at, before, after)
    local book = edit(op)
    local finish, sooner = math.min(ledger.restored(book, charge, at, 0), before), before - after
    local earliest = charge.order ~= 0 and charge.order or select(2, firstRefundSince(book, charge))
    addRefund(op, { after = charge.order, start = finish - sooner, sooner = sooner }, earliest, at, before)
  end

  -- Hands the changed ledgers to the writes at the end of the batch.
  function ledger.saveAll()
    for key, book in pairs(books) do
      if book and book.changed then
        local parts = { pack(HEADER, VERSION, KIND, book.resetOrder, book.resetAt, book.keepUntil, #book.open, #book.refunds, book.resets) }
        local keepUntil = book.keepUntil
        for i, open in ipairs(book.open) do
          parts[i + 1] = pack(CHARGE, open.firstOrder, open.order, open.stamp, open.at, open.all, open.refundable, open.finalAt)
          keepUntil = math.max(keepUntil, open.finalAt)
        end
        for _, refund in ipairs(book.refunds) do
          parts[#parts + 1] = pack(REFUND, refund.after, refund.before, refund.start, refund.sooner, refund.drained, refund.count, refund.at)
        end
        for _, step in ipairs(book.steps) do
          parts[#parts + 1] = pack(STEP, step.before, step.sooner)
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

-- Reports whether the charge that op has just made may get a mark. A window's or a log's does only at the
-- instant of a reset. By the server's clock, that must have been in this batch.
local function mayMark(op)
  return (op.limit.kind <= LEAKY_BUCKET or op.minTTL or books and books[keys[op.place + 1]]) and readBook(op)
end
