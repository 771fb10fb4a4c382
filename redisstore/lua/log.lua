-- The sliding log: one string with a header, and then entries of a stamp and a running total.
-- It is read and written in pieces, so a long log costs no more than a short one.
--
-- A refund would change every later total. So deep in a log it only moves the refunded units back to
-- the first entry of their block, and a trailer after the last entry notes them as that entry's
-- excess, which does not count. A release that knows no trailers counts the excess until that entry
-- leaves, so it never admits too many. Once it has written to the log, the trailer is ignored.
--
-- newLog returns the log's step, and a function that writes out the log that was last used.
local function newLog()
  local HEADER, HEADER_BYTES, ENTRY, ENTRY_BYTES = '<BBdddddd', 50, '<dd', 16
  local PAGE_BYTES, WRAP, MAX_ENTRIES = 256, 2 ^ 52, 2 ^ 20
  local TRAILER_MARK = 0.5 -- No stamp has a fraction, so what is left of a removed entry is no mark.

  -- The open log. One table serves all the keys of a batch.
  local log = {
    key = false, -- It is false while no log is open.
    at = false, offset = 0, rate = 0, -- These are the state's At, Part and Rate. A new log has no time.
    head = 0, count = 0, dropped = 0, -- The entries from head to count - 1 count, and dropped is the total before them.
    oldestStamp = 0, -- No entry from head on is older than this.
    newestStamp = 0, newestTotal = 0,
    kept = 0, tail = false, -- The entries from kept on are in the list tail, and not yet stored.
    page = '', pageStart = 0, -- These are the bytes that were last read.
    trailer = false, markAt = false, -- If a trailer's mark is stored, markAt is its position.
    ttl = false, -- It is set once the log has changed.
  }

  -- Returns the stamp and the stored total of entry i.
  local function entry(i)
    if i >= log.kept then
      return unpack(ENTRY, log.tail[i - log.kept + 1])
    end
    local start, page, pageStart = HEADER_BYTES + i * ENTRY_BYTES, log.page, log.pageStart
    if start < pageStart or start + ENTRY_BYTES > pageStart + #page then
      page, pageStart = call('GETRANGE', log.key, format('%d', start), format('%d', start + PAGE_BYTES - 1)), start
      if #page < ENTRY_BYTES then error('DAMAGED') end
      log.page, log.pageStart = page, pageStart
    end
    local stamp, total = unpack(ENTRY, page, start - pageStart + 1)
    if not (stamp % 1 + total % 1 == 0 and stamp * stamp < 2 ^ 106 and total >= 0 and total < WRAP) then
      error('DAMAGED')
    end
    return stamp, total
  end

  -- Returns the first entry that is stamped after the given time, or the count, then the total before
  -- it, and its stamp. If there is a level, at most that many units may follow the entry. The search
  -- gallops from the head with the given first stride.
  local function search(after, level, stride)
    local low, high, before, foundStamp = log.head, log.count, log.dropped, -EXACT
    while low < high do
      local middle = (low + high - (low + high) % 2) / 2
      if low + stride <= middle then middle = low + stride - 1 end
      local stamp, total = entry(middle)
      local found = stamp > after
      if found and level then
        local excess = log.trailer and log.trailer.excessFrom(middle + 1) or 0
        found = (log.newestTotal - total) % WRAP - excess <= level
      end
      if found then
        high, foundStamp = middle, stamp
      else
        low, stride, before = middle + 1, stride * 2, total
      end
    end
    return low, before, foundStamp
  end

  -- Logs units at stamp, or at the newest entry's stamp if that is later. A full log moves its newest
  -- entry to stamp, which only ever refuses more.
  local function add(stamp, units)
    local size = log.count - log.head
    if size > 0 and (stamp <= log.newestStamp or size >= MAX_ENTRIES) then
      if stamp < log.newestStamp then stamp = log.newestStamp end
      if log.kept == log.count then log.kept = log.count - 1 end
    else
      log.count = log.count + 1
    end
    log.newestStamp, log.newestTotal = stamp, (log.newestTotal + units) % WRAP
    log.tail[log.count - log.kept] = pack(ENTRY, stamp, log.newestTotal)
  end

  -- Returns an empty trailer for the open log. Its cells are a string of one double for each block:
  -- the excess of the block's first entry. Most logs have no trailer, and never make these functions.
  local function newTrailer()
    local FIELDS, FIELDS_BYTES, CELL, CELL_BYTES = '<dddddddd', 64, '<d', 8
    local BLOCK = 128
    local trailer = {
      emptied = 0, -- how many entries have been left with no units since the log was last compacted
      excess = 0, -- the sum of the cells
      maxExcess = 2 ^ 50, -- With more, the stored totals of one window could wrap all the way around.
    }
    local cells, start = '', 0 -- The first cell's block begins at entry start.
    local cursor, passed = 0, 0 -- The cells before the cursor add up to passed.

    local function cell(n)
      local units = unpack(CELL, cells, n * CELL_BYTES + 1)
      if not (units % 1 == 0 and units >= 0 and units <= trailer.excess) then error('DAMAGED') end
      return units
    end

    local function cellsBefore(i)
      return math.max(math.min(math.ceil((i - start) / BLOCK), #cells / CELL_BYTES), 0)
    end

    -- Returns the excess of entry i and all later ones.
    function trailer.excessFrom(i)
      local n = cellsBefore(i)
      if n * CELL_BYTES == #cells then return 0 end
      while cursor < n do
        cursor, passed = cursor + 1, passed + cell(cursor)
      end
      while cursor > n do
        cursor, passed = cursor - 1, passed - cell(cursor - 1)
      end
      return trailer.excess - passed
    end

    function trailer.excessAt(i)
      local n = (i - start) / BLOCK
      return n % 1 == 0 and n >= 0 and n * CELL_BYTES < #cells and cell(n) or 0
    end

    -- Returns the entry that is to take the units that are refunded from entry i. The first refund
    -- decides where the blocks begin.
    function trailer.blockOf(i)
      if cells ~= '' then return i - (i - start) % BLOCK end
      return i - log.head < BLOCK and log.head or i
    end

    -- Adds to the excess of entry i, which is the first of a block.
    function trailer.addExcess(i, units)
      if cells == '' then start = i end
      local sum, position = pack(CELL, trailer.excessAt(i) + units), (i - start) / BLOCK * CELL_BYTES
      if position < 0 then
        cells, start = sum .. string.rep('\0', -position - CELL_BYTES) .. cells, i
      elseif position >= #cells then
        cells = cells .. string.rep('\0', position - #cells) .. sum
      else
        cells = string.sub(cells, 1, position) .. sum .. string.sub(cells, position + CELL_BYTES + 1)
      end
      trailer.excess, cursor, passed = trailer.excess + units, 0, 0
    end

    -- Forgets the excess of the entries before i.
    function trailer.dropBefore(i)
      local n = cellsBefore(i)
      if n == 0 then return end
      trailer.excess = trailer.excessFrom(i)
      cells = trailer.excess > 0 and string.sub(cells, n * CELL_BYTES + 1) or ''
      start, cursor, passed = start + n * BLOCK, 0, 0
    end

    -- Forgets the excess of entry i and all later ones.
    function trailer.dropFrom(i)
      local n, gone = cellsBefore(i), 0
      for later = n, #cells / CELL_BYTES - 1 do
        gone = gone + cell(later)
      end
      trailer.excess, cursor, passed = trailer.excess - gone, 0, 0
      cells = trailer.excess > 0 and string.sub(cells, 1, n * CELL_BYTES) or ''
    end

    -- Returns the bytes to store, for a log whose first entries are being cut off.
    function trailer.encode(cut)
      local emptied = cut > 0 and 0 or trailer.emptied
      if cells == '' and emptied == 0 then return '' end
      local seal = pack('<dddd', TRAILER_MARK, log.at, log.newestStamp, log.newestTotal)
      return seal .. pack('<dddd', emptied, trailer.excess, start - cut, #cells / CELL_BYTES) .. cells
    end

    -- Reads the trailer at the given byte, and reports whether it belongs to the log as that is now.
    -- To ignore a trailer is always safe, because it only holds refunds.
    function trailer.load(position)
      local fields = call('GETRANGE', log.key, format('%d', position), format('%d', position + FIELDS_BYTES - 1))
      if #fields < FIELDS_BYTES then return false end
      local _, at, newestStamp, newestTotal, emptied, excess, first, blocks = unpack(FIELDS, fields)
      if not (at == log.at and newestStamp == log.newestStamp and newestTotal == log.newestTotal
          and emptied % 1 + excess % 1 + first % 1 + blocks % 1 == 0
          and excess >= 0 and excess <= math.min((newestTotal - log.dropped) % WRAP, trailer.maxExcess)
          and (blocks == 0 and excess == 0 or blocks > 0 and first >= log.head and first + (blocks - 1) * BLOCK < log.count)) then
        return false
      end
      if blocks > 0 then
        position = position + FIELDS_BYTES
        cells = call('GETRANGE', log.key, format('%d', position), format('%d', position + blocks * CELL_BYTES - 1))
      end
      trailer.emptied, trailer.excess, start = emptied, excess, first
      return #cells == blocks * CELL_BYTES
    end

    return trailer
  end

  -- Takes up to units off the entry with the given stamp. All entries must be stored ones.
  local function refund(receipt, units)
    local NEAR_END = 64 -- Up to this many later entries are rewritten, so most logs need no trailer.
    local MAX_SWEPT = 2 ^ 14 -- A longer log would keep Redis busy, so its empty entries stay until they leave.
    local trailer = log.trailer

    local function totalBefore(i)
      if i == log.head then return log.dropped end
      local _, total = entry(i - 1)
      return total
    end

    -- Returns the stamp of entry i, the units that count in it, and its stored total.
    local function held(i, before)
      local stamp, total = entry(i)
      local count = (total - before) % WRAP - (trailer and trailer.excessAt(i) or 0)
      if count < 0 then error('DAMAGED') end
      return stamp, count, total
    end

    -- Removes entry i and all later ones.
    local function truncate(i)
      if trailer then trailer.dropFrom(i) end
      log.newestTotal = totalBefore(i)
      log.newestStamp = i > log.head and entry(i - 1) or 0
      log.count, log.kept = i, i
    end

    -- Makes the refund by writing the entries from first on anew, without excess and empty entries.
    local function rewrite(first)
      local tail, before = {}, totalBefore(first)
      local newestStamp, newestTotal = nil, before
      for i = first, log.count - 1 do
        local stamp, count, total = held(i, before)
        if stamp == receipt then count = count - units end
        if count > 0 then
          newestStamp, newestTotal = stamp, (newestTotal + count) % WRAP
          tail[#tail + 1] = pack(ENTRY, newestStamp, newestTotal)
        end
        before = total
      end
      truncate(first)
      if newestStamp then
        log.tail, log.count, log.newestStamp, log.newestTotal = tail, first + #tail, newestStamp, newestTotal
      elseif first > log.head and select(2, held(first - 1, totalBefore(first - 1))) == 0 then
        -- The newest entry tells when the log is empty, so it must hold units.
        local last, beforeLast = search(-EXACT, 0, log.count)
        truncate(select(2, held(last, beforeLast)) > 0 and last + 1 or last)
      end
    end

    -- Moves the units from entry last to entry first, by raising the stored totals between them.
    local function moveBack(first, last)
      if first == last then return end
      local start, layout = HEADER_BYTES + first * ENTRY_BYTES, '<' .. string.rep('dd', last - first)
      local stored = call('GETRANGE', log.key, format('%d', start), format('%d', HEADER_BYTES + last * ENTRY_BYTES - 1))
      local numbers, length = { unpack(layout, stored) }, 2 * (last - first)
      for i = 2, length, 2 do
        numbers[i] = (numbers[i] + units) % WRAP
      end
      local spread = table.unpack or _G.unpack -- Lua 5.4 has the first, and 5.1 the second.
      call('SETRANGE', log.key, format('%d', start), pack(layout, spread(numbers, 1, length)))
      log.page = ''
    end

    local index, before = search(receipt - 1, nil, log.count)
    if index == log.count then return end
    local stamp, count = held(index, before)
    if stamp ~= receipt or count == 0 then return end
    units = math.min(units, count)
    if log.count - index - 1 <= NEAR_END then return rewrite(index) end

    trailer = trailer or newTrailer()
    log.trailer = trailer
    if units == count then trailer.emptied = trailer.emptied + 1 end
    local size = log.count - log.head
    if trailer.emptied > size / 2 and size <= MAX_SWEPT or trailer.excess + units > trailer.maxExcess then
      trailer.emptied = 0
      return rewrite(log.head)
    end
    local first = math.max(trailer.blockOf(index), log.head)
    moveBack(first, index)
    if first == log.head then -- The units move on into the total that has left the log.
      log.dropped = (log.dropped + units) % WRAP
    else
      trailer.addExcess(first, units)
    end
  end

  -- Stores the open log, which has changed and is not empty.
  local function save()
    local key, head, count, kept, trailer = log.key, log.head, log.count, log.kept, log.trailer
    local first, last = HEADER_BYTES + head * ENTRY_BYTES, HEADER_BYTES + kept * ENTRY_BYTES
    local ttl = log.ttl + 999
    local millis = format('%d', (ttl - ttl % 1000) / 1000)
    local added = table.concat(log.tail, '', head > kept and head - kept + 1 or 1)
    local isAtHand = kept <= head or log.pageStart == 0 and last <= #log.page
    if isAtHand or head > count / 2 then -- The copy is paid for by the entries that left.
      local header = pack(HEADER, VERSION, LOG, log.at, log.offset, log.rate, 0, count - head, log.dropped)
      local stored = isAtHand and string.sub(log.page, first + 1, last)
        or call('GETRANGE', key, format('%d', first), format('%d', last - 1))
      call('PSETEX', key, millis, header .. stored .. added .. (trailer and trailer.encode(head) or ''))
      return
    end
    if trailer then added = added .. trailer.encode(0) end
    if log.markAt and log.markAt >= last + #added then -- An outdated trailer must never be read again.
      call('SETRANGE', key, format('%d', log.markAt), pack('<d', 0))
    end
    if added ~= '' then call('SETRANGE', key, format('%d', last), added) end
    call('SETRANGE', key, '0', pack(HEADER, VERSION, LOG, log.at, log.offset, log.rate, head, count, log.dropped))
    call('PEXPIRE', key, millis)
  end

  local function close()
    if log.ttl and log.head == log.count then
      states[log.key] = false
    elseif log.ttl then
      save()
      states[log.key] = nil
      if log.ttl > longestTTL then longestTTL = log.ttl end
    end
    log.key, log.ttl = false, false
  end

  -- Opens the log at key. It returns the fault of a value that is no log.
  local function open(key)
    close()
    local value = states[key] == false and '' or pcallRedis('GETRANGE', key, '0', '255')
    log.key, log.tail, log.page, log.pageStart = key, {}, value, 0
    log.oldestStamp, log.trailer, log.markAt = -EXACT, false, false
    if value == '' then
      log.at, log.offset, log.rate = false, 0, 0
      log.head, log.count, log.kept, log.dropped, log.newestStamp, log.newestTotal = 0, 0, 0, 0, 0, 0
      return
    end
    if #value < HEADER_BYTES then return faultOf(value) end
    local version, kind, at, offset, rate, head, count, dropped = unpack(HEADER, value)
    if not (version == VERSION and kind == LOG and at % 1 + offset % 1 + rate % 1 + head % 1 + count % 1 + dropped % 1 == 0
        and at * at < 2 ^ 106 and offset >= 0 and offset < EXACT and rate >= 1 and rate <= 1e12
        and head >= 0 and head < count and count <= 4 * MAX_ENTRIES) then
      return faultOf(value)
    end
    log.at, log.offset, log.rate = at, offset, rate
    log.head, log.count, log.kept, log.dropped = head, count, count, dropped
    log.newestStamp, log.newestTotal = entry(count - 1)

    -- The page with the newest entry also shows whether a trailer follows.
    local finish = HEADER_BYTES + count * ENTRY_BYTES
    local inPage = finish - log.pageStart
    if inPage + 8 <= #log.page and unpack('<d', log.page, inPage + 1) == TRAILER_MARK then
      local trailer = newTrailer()
      log.trailer, log.markAt = trailer.load(finish) and trailer, finish
    end
    log.page, log.pageStart = value, 0
  end

  local function step(key, _, quota, window, recovery, _, now, minTTL, verb, capacity, need, cost)
    local refunds = verb == ADJUST and cost < 0
    if log.key ~= key or refunds and log.kept < log.count then
      local fault = open(key)
      if fault then return fault end
    end

    -- Bring the log to now. A short step back is waited out, and a long one keeps the usage.
    local storedAt, at, offset = log.at or nil, now, log.offset
    local steppedBack = storedAt and storedAt - now > recovery
    if steppedBack then
      offset = offset + storedAt - now
    elseif storedAt and storedAt > now then
      at = storedAt
    end
    local stamp, rate = at + offset, quota > log.rate and quota or log.rate
    local head, dropped, oldestStamp = log.head, log.dropped, log.oldestStamp
    if oldestStamp <= stamp - window then
      head, dropped, oldestStamp = search(stamp - window, nil, 1)
    end
    local used = (log.newestTotal - dropped) % WRAP - (log.trailer and log.trailer.excessFrom(head) or 0)
    if used < 0 then error('DAMAGED') end
    local fits = capacity > 0 and need <= capacity - used
    local charges = verb == TAKE and fits and cost > 0

    local book = (refunds or not fits and verb ~= ADJUST) and readBook()
    local back, refundable
    if book and verb ~= ADJUST then
      back, refundable = 0, 0
      for _, charge in ipairs(book.open) do
        if charge.stamp > stamp - window then
          back, refundable = math.min(back + charge.all, used), math.min(refundable + charge.refundable, used)
        end
      end
    end

    -- The record ends with two stamps: that of the entry whose leaving brings the log down to the
    -- level that the caller waits for, and the newest.
    local level = 0
    if not fits then
      level = capacity - need
    elseif used + (charges and cost or 0) == capacity then
      level = used - 1
    end
    if back and level >= 0 and level + back < used then -- The wait is that of the final charges alone.
      level = level + back
    end
    local awaited = verb ~= ADJUST and level > 0 and entry((search(-EXACT, level, 1))) or log.newestStamp
    local record = pack('<BBdddddd', VERSION, LOG, at, used, offset, rate, awaited, log.newestStamp)
    if not (steppedBack or charges or verb == ADJUST) then
      return record, fits, used, storedAt, back, refundable
    end

    if charges or used == 0 then rate = quota end
    log.at, log.offset, log.rate = at, offset, rate
    log.head, log.dropped, log.oldestStamp = head, dropped, oldestStamp
    if log.trailer then log.trailer.dropBefore(head) end
    local more = charges and cost or verb == ADJUST and math.min(cost, capacity - used) or 0
    if more > rate then -- Whole quotas of an overrun block the key for a window each.
      local windows = muladddiv(more - 1, 1, 0, rate)
      stamp = math.min((used > 0 and math.max(stamp, log.newestStamp) or stamp) + windows * window, stamp + MAX_RECOVERY)
      add(stamp - window, rate)
      more = more - windows * rate
    end
    if more > 0 and isLate and verb == ADJUST then -- It was admitted during an outage, at chargeAt.
      add(math.min(chargeAt + offset, stamp), more)
    elseif more > 0 then
      add(stamp, more)
    elseif refunds and not (book and ledgers().isReset(book, need, chargeOrder)) then
      refund(need, -cost)
    end
    local newestStamp = log.newestStamp
    local life = newestStamp - offset + window - now
    log.ttl = life > minTTL and life or minTTL
    if log.head == log.count then close() end
    return record, fits, used, charges and newestStamp or storedAt, back, refundable
  end

  -- Damage that a step comes upon is the fault of that key alone, and the log's changes are dropped.
  return function(...)
    local ok, record, fits, used, time, back, refundable = pcall(step, ...)
    if not ok and not string.find(tostring(record), 'DAMAGED') then
      error(record)
    elseif fits == nil then
      log.key, log.ttl = false, false
      return (ok and record or faultOf('')) .. string.rep('\0', 16)
    end
    return record, fits, used, time, back, refundable
  end, close
end
