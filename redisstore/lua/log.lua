-- The sliding log: one string with a header, and then entries of a stamp and a running total.
-- It is read and written in pieces, so a long log costs no more than a short one.
-- Its functions are only made for a call that needs them.
local function newLog()
  local HEADER, HEADER_BYTES, ENTRY, ENTRY_BYTES = '<BBdddddd', 50, '<dd', 16
  local PAGE_BYTES, WRAP, MAX_ENTRIES = 1024, 2 ^ 52, 2 ^ 20
  local log = {}

  -- The entries from head to count - 1 are live. Those from kept on are in tail, and not yet stored.
  local key, head, count, kept, tail, dropped, newestStamp, newestTotal
  local page, pageStart

  -- Returns the stored bytes from first to before last.
  local function stored(first, last)
    if first >= pageStart and last <= pageStart + #page then
      return string.sub(page, first - pageStart + 1, last - pageStart)
    end
    return first < last and call('GETRANGE', key, first, last - 1) or ''
  end

  local function entry(i)
    if i >= kept then
      return unpack(ENTRY, tail[i - kept + 1])
    end
    local offset = HEADER_BYTES + i * ENTRY_BYTES
    if offset < pageStart or offset + ENTRY_BYTES > pageStart + #page then
      page, pageStart = call('GETRANGE', key, offset, offset + 255), offset
      if #page < ENTRY_BYTES then error('DAMAGED') end
    end
    local stamp, total = unpack(ENTRY, page, offset - pageStart + 1)
    if not (stamp % 1 == 0 and stamp < EXACT and stamp > -EXACT and total % 1 == 0 and total >= 0 and total < WRAP) then
      error('DAMAGED')
    end
    return stamp, total
  end

  -- Returns the first live entry that is stamped after the given time and followed by at most
  -- level units, or count. It gallops, as that is usually near the head.
  local function search(after, level)
    local low, high, step = head, count, 1
    while low < high do
      local middle = math.min(low + step - 1, math.floor((low + high) / 2))
      local stamp, total = entry(middle)
      if stamp > after and (newestTotal - total) % WRAP <= level then
        high = middle
      else
        low, step = middle + 1, step * 2
      end
    end
    return low
  end

  local function totalBefore(i)
    if i == head then return dropped end
    local _, total = entry(i - 1)
    return total
  end

  local function add(stamp, units)
    if count > head and (stamp <= newestStamp or count - head >= MAX_ENTRIES) then
      stamp, count = math.max(stamp, newestStamp), count - 1
      kept = math.min(kept, count)
    end
    newestStamp, newestTotal, count, used = stamp, (newestTotal + units) % WRAP, count + 1, used + units
    tail[count - kept] = pack(ENTRY, newestStamp, newestTotal)
  end

  function log.load(name)
    key, tail, pageStart, page = name, {}, 0, call('GETRANGE', name, '0', '1023')
    if page == '' then
      at, used, part, rate = now, 0, 0, quota
      head, count, kept, dropped, newestStamp, newestTotal = 0, 0, 0, 0, 0, 0
      return false
    end
    checkHeader(page, #page >= HEADER_BYTES)
    local _
    _, _, at, part, rate, head, count, dropped = unpack(HEADER, page)
    checkHeader(page, at % 1 == 0 and part % 1 == 0 and rate % 1 == 0 and head % 1 == 0 and count % 1 == 0
      and dropped % 1 == 0 and at < EXACT and at > -EXACT and part >= 0 and part < EXACT
      and rate >= 1 and rate <= 1e12 and head >= 0 and head < count and count <= 4 * MAX_ENTRIES)
    rate, kept = math.max(rate, quota), count
    local moved = at - now > recovery
    if moved then
      part = part + at - now
    end
    at = moved and now or math.max(at, now)

    local firstPage = page
    newestStamp, newestTotal = entry(count - 1)
    page, pageStart = firstPage, 0
    local first = search(at + part - window, WRAP)
    dropped, head = totalBefore(first), first
    used = (newestTotal - dropped) % WRAP
    return moved
  end

  -- Returns the stamp of the entry whose leaving brings the log down to level, and the newest.
  function log.stamps(level)
    if used == 0 or level <= 0 or level >= used then
      return newestStamp, newestStamp
    end
    return entry(search(-EXACT, level)), newestStamp
  end

  function log.charge(units)
    add(at + part, units)
  end

  function log.overrun(units)
    local stamp, windows = at + part, muladddiv(units - 1, 1, 0, rate)
    if windows > 0 then
      local latest = stamp + MAX_RECOVERY
      if used > 0 then
        stamp = math.max(stamp, newestStamp)
      end
      stamp = math.min(stamp + windows * window, latest)
      add(stamp - window, rate)
      units = units - windows * rate
    end
    add(stamp, units)
  end

  function log.refund(receipt, units)
    local first = search(receipt - 1, WRAP)
    if first == count then return end
    local stamp, total = entry(first)
    if stamp ~= receipt then return end
    local held, rewritten = (total - totalBefore(first)) % WRAP, {}
    units = math.min(units, held)
    for i = units == held and first + 1 or first, count - 1 do
      stamp, total = entry(i)
      rewritten[#rewritten + 1] = pack(ENTRY, stamp, (total - units) % WRAP)
    end
    tail, kept, count, used = rewritten, first, first + #rewritten, used - units
    if count > head then
      newestStamp, newestTotal = entry(count - 1)
    end
  end

  function log.save()
    local ttl, keptEnd = ttlUntil(newestStamp - part + window), HEADER_BYTES + kept * ENTRY_BYTES
    if keptEnd <= PAGE_BYTES or head > count / 2 then -- the copy is paid for by the entries that left
      local header = pack(HEADER, VERSION, LOG, at, part, rate, 0, count - head, dropped)
      call('SET', key, header .. stored(HEADER_BYTES + head * ENTRY_BYTES, keptEnd) .. table.concat(tail), 'PX', ttl)
      return
    end
    call('SETRANGE', key, string.format('%d', keptEnd), table.concat(tail))
    call('SETRANGE', key, '0', pack(HEADER, VERSION, LOG, at, part, rate, head, count, dropped))
    call('PEXPIRE', key, ttl)
  end

  return log
end
