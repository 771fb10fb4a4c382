-- This file reads a log into the table log, and writes it out. One log is open at a time.

-- Stores the open log, which has changed and is not empty.
local function saveLog()
  local key, head, count, kept, trailer = log.key, log.head, log.count, log.kept, log.trailer
  local first, last = LOG_HEADER_BYTES + head * ENTRY_BYTES, LOG_HEADER_BYTES + kept * ENTRY_BYTES
  local ttl = log.ttl + 999
  local millis = format('%d', (ttl - ttl % 1000) / 1000)
  local added = table.concat(log.tail, '', head > kept and head - kept + 1 or 1)
  local isAtHand = kept <= head or log.pageStart == 0 and last <= #log.page
  if isAtHand or head > count / 2 then -- The copy is paid for by the entries that left.
    local header = pack(LOG_HEADER, VERSION, SLIDING_LOG, log.at, log.offset, log.rate, 0, count - head, log.dropped)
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
  call('SETRANGE', key, '0', pack(LOG_HEADER, VERSION, SLIDING_LOG, log.at, log.offset, log.rate, head, count, log.dropped))
  call('PEXPIRE', key, millis)
end

function closeLog()
  if log.ttl and log.head == log.count then
    states[log.key] = false
  elseif log.ttl then
    saveLog()
    states[log.key] = nil
    if log.ttl > longestTTL then longestTTL = log.ttl end
  end
  log.key, log.ttl = false, false
end

-- Opens the log at key. It returns the fault of a value that is no log.
local function openLog(key)
  closeLog()
  local value = states[key] == false and '' or pcallRedis('GETRANGE', key, '0', '255')
  log.key, log.tail, log.page, log.pageStart = key, {}, value, 0
  log.oldestStamp, log.trailer, log.markAt = -EXACT, false, false
  if value == '' then
    log.at, log.offset, log.rate = false, 0, 0
    log.head, log.count, log.kept, log.dropped, log.newestStamp, log.newestTotal = 0, 0, 0, 0, 0, 0
    return
  end
  log.key = false -- It is not open unless its header is sound.
  if #value < LOG_HEADER_BYTES then return faultOf(value) end
  local version, kind, at, offset, rate, head, count, dropped = unpack(LOG_HEADER, value)
  if not (version == VERSION and kind == SLIDING_LOG and at % 1 + offset % 1 + rate % 1 + head % 1 + count % 1 + dropped % 1 == 0
      and at * at < 2 ^ 106 and offset >= 0 and offset < EXACT and rate >= 1 and rate <= MAX_QUOTA
      and head >= 0 and head < count and count <= 4 * MAX_LOG_ENTRIES) then
    return faultOf(value)
  end
  log.key, log.at, log.offset, log.rate = key, at, offset, rate
  log.head, log.count, log.kept, log.dropped = head, count, count, dropped
  log.newestStamp, log.newestTotal = entry(count - 1)

  -- The page with the newest entry also shows whether a trailer follows.
  local finish = LOG_HEADER_BYTES + count * ENTRY_BYTES
  local inPage = finish - log.pageStart
  if inPage + 8 <= #log.page and unpack('<d', log.page, inPage + 1) == TRAILER_MARK then
    local trailer = newTrailer()
    log.trailer, log.markAt = trailer.load(finish) and trailer, finish
  end
  log.page, log.pageStart = value, 0
end
