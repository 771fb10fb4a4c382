-- The sliding log is one string with a header, and then entries of a stamp and a running total. It is
-- read and written in pieces, so a long log costs no more than a short one. This file is the twin of
-- algo.Log.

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
  local start, page, pageStart = LOG_HEADER_BYTES + i * ENTRY_BYTES, log.page, log.pageStart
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
  if size > 0 and (stamp <= log.newestStamp or size >= MAX_LOG_ENTRIES) then
    if stamp < log.newestStamp then stamp = log.newestStamp end
    if log.kept == log.count then log.kept = log.count - 1 end
  else
    log.count = log.count + 1
  end
  log.newestStamp, log.newestTotal = stamp, (log.newestTotal + units) % WRAP
  log.tail[log.count - log.kept] = pack(ENTRY, stamp, log.newestTotal)
end
