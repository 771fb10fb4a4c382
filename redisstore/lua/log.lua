-- The sliding log: one string with a header, and then entries of a stamp and a running total.
-- It is read and written in pieces, so a long log costs no more than a short one.
-- newLog returns its step, and a function that writes out the log that was last used.
local function newLog()
  local HEADER, HEADER_BYTES, ENTRY, ENTRY_BYTES = '<BBdddddd', 50, '<dd', 16
  local PAGE_BYTES, WRAP, MAX_ENTRIES = 256, 2 ^ 52, 2 ^ 20

  -- The open log. Its entries from head to count - 1 count. Those from kept on are in tail, and not
  -- yet stored. The ttl is set once it has changed.
  local key, at, offset, rate, head, count, dropped, newestStamp, newestTotal
  local kept, tail, ttl, page, pageStart

  local function entry(i)
    if i >= kept then
      return unpack(ENTRY, tail[i - kept + 1])
    end
    local start = HEADER_BYTES + i * ENTRY_BYTES
    if start < pageStart or start + ENTRY_BYTES > pageStart + #page then
      page, pageStart = call('GETRANGE', key, format('%d', start), format('%d', start + PAGE_BYTES - 1)), start
      if #page < ENTRY_BYTES then error('DAMAGED') end
    end
    local stamp, total = unpack(ENTRY, page, start - pageStart + 1)
    if not (stamp % 1 + total % 1 == 0 and stamp * stamp < 2 ^ 106 and total >= 0 and total < WRAP) then
      error('DAMAGED')
    end
    return stamp, total
  end

  -- Returns the first entry that is stamped after the given time and followed by at most level
  -- units, or count, and the total before it. It gallops, as the answer is usually near the head.
  local function search(after, level)
    local low, high, stride, before = head, count, 1, dropped
    while low < high do
      local middle = math.min(low + stride - 1, (low + high - (low + high) % 2) / 2)
      local stamp, total = entry(middle)
      if stamp > after and (newestTotal - total) % WRAP <= level then
        high = middle
      else
        low, stride, before = middle + 1, stride * 2, total
      end
    end
    return low, before
  end

  local function add(stamp, units)
    if count > head and (stamp <= newestStamp or count - head >= MAX_ENTRIES) then
      stamp, count = math.max(stamp, newestStamp), count - 1
      kept = math.min(kept, count)
    end
    newestStamp, newestTotal, count = stamp, (newestTotal + units) % WRAP, count + 1
    tail[count - kept] = pack(ENTRY, newestStamp, newestTotal)
  end

  local function refund(receipt, units)
    local first, before = search(receipt - 1, WRAP)
    if first == count then return end
    local stamp, total = entry(first)
    if stamp ~= receipt then return end
    local held, rewritten = (total - before) % WRAP, {}
    units = math.min(units, held)
    for i = units == held and first + 1 or first, count - 1 do
      stamp, total = entry(i)
      rewritten[#rewritten + 1] = pack(ENTRY, stamp, (total - units) % WRAP)
    end
    tail, kept, count = rewritten, first, first + #rewritten
    if count > head then
      newestStamp, newestTotal = entry(count - 1)
    end
  end

  local function close()
    if ttl and head == count then
      states[key] = false
    elseif ttl then
      local first, last = HEADER_BYTES + head * ENTRY_BYTES, HEADER_BYTES + kept * ENTRY_BYTES
      local millis = format('%d', (ttl + 999) / 1000)
      local whole = kept == 0 or pageStart == 0 and last <= #page
      if whole or head > count / 2 then -- the copy is paid for by the entries that left
        local stored = whole and string.sub(page, first + 1, last) or first < last and call('GETRANGE', key, first, last - 1) or ''
        local added = table.concat(tail, '', math.max(head - kept, 0) + 1)
        call('PSETEX', key, millis, pack(HEADER, VERSION, LOG, at, offset, rate, 0, count - head, dropped) .. stored .. added)
      else
        call('SETRANGE', key, format('%d', last), table.concat(tail))
        call('SETRANGE', key, '0', pack(HEADER, VERSION, LOG, at, offset, rate, head, count, dropped))
        call('PEXPIRE', key, millis)
      end
      states[key], longestTTL = nil, math.max(longestTTL, ttl)
    end
    key, ttl = nil, nil
  end

  -- Returns the fault of a value that is no log.
  local function open(name)
    close()
    local value = states[name] == false and '' or pcallRedis('GETRANGE', name, '0', '255')
    key, tail, page, pageStart = name, {}, value, 0
    at, offset, rate, head, count, kept, dropped, newestStamp, newestTotal = nil, 0, 0, 0, 0, 0, 0, 0, 0
    if value == '' then return end
    if #value < HEADER_BYTES then return faultOf(value) end
    local version, kind
    version, kind, at, offset, rate, head, count, dropped = unpack(HEADER, value)
    if not (version == VERSION and kind == LOG and at % 1 + offset % 1 + rate % 1 + head % 1 + count % 1 + dropped % 1 == 0
        and at * at < 2 ^ 106 and offset >= 0 and offset < EXACT and rate >= 1 and rate <= 1e12
        and head >= 0 and head < count and count <= 4 * MAX_ENTRIES) then
      return faultOf(value)
    end
    kept = count
    newestStamp, newestTotal = entry(count - 1)
    page, pageStart = value, 0
  end

  local function step(name, _, quota, window, recovery, _, now, minTTL, verb, capacity, need, cost)
    local fault = (name ~= key or verb == ADJUST) and open(name)
    if fault then return fault end

    -- The open log stays as it is unless it is charged, or the clock has taken a long step back.
    local changed = at ~= nil and at - now > recovery
    local newAt = at and at > now and not changed and at or now
    local newOffset, newRate = changed and offset + at - now or offset, quota > rate and quota or rate
    local stamp = newAt + newOffset
    local first, before = search(stamp - window, WRAP)
    local used = (newestTotal - before) % WRAP
    local fits = capacity > 0 and need <= capacity - used
    local charges = verb == TAKE and fits and cost > 0
    local book = (verb == ADJUST and cost < 0 or not fits and verb ~= ADJUST) and readBook()
    local storedAt, back, refundable = at, nil, nil
    if book and verb ~= ADJUST then
      back, refundable = 0, 0
      for _, charge in ipairs(book.open) do
        if charge.stamp > stamp - window then
          back, refundable = math.min(back + charge.all, used), math.min(refundable + charge.refundable, used)
        end
      end
    end

    -- The record ends with the stamp of the entry that the caller is to wait for, and the newest.
    local level = not fits and capacity - need or used + (charges and cost or 0) == capacity and used - 1 or 0
    if back and level >= 0 and level + back < used then -- The wait is that of the final charges alone.
      level = level + back
    end
    local awaited = verb ~= ADJUST and level > 0 and entry((search(-EXACT, level))) or newestStamp
    local record = pack('<BBdddddd', VERSION, LOG, newAt, used, newOffset, newRate, awaited, newestStamp)
    if not (changed or charges or verb == ADJUST) then
      return record, fits, used, storedAt, back, refundable
    end

    at, offset, rate, head, dropped = newAt, newOffset, (charges or used == 0) and quota or newRate, first, before
    local more = charges and cost or verb == ADJUST and math.min(cost, capacity - used) or 0
    if more > rate then -- whole quotas of an overrun block the key for a window each
      local windows = muladddiv(more - 1, 1, 0, rate)
      stamp = math.min((used > 0 and math.max(stamp, newestStamp) or stamp) + windows * window, stamp + MAX_RECOVERY)
      add(stamp - window, rate)
      more = more - windows * rate
    end
    if more > 0 and isLate and verb == ADJUST then -- It was admitted during an outage, at chargeAt.
      add(math.min(chargeAt + offset, stamp), more)
    elseif more > 0 then
      add(stamp, more)
    elseif cost < 0 and not (book and ledgers().isReset(book, need, chargeOrder)) then
      refund(need, -cost)
    end
    ttl = math.max(newestStamp - offset + window - now, minTTL)
    if head == count then close() end
    return record, fits, used, charges and newestStamp or storedAt, back, refundable
  end

  return function(...)
    local ok, record, fits, used, time, back, refundable = pcall(step, ...)
    if not ok and not string.find(tostring(record), 'DAMAGED') then
      error(record)
    elseif fits == nil then
      key, ttl = nil, nil
      return (ok and record or faultOf('')) .. string.rep('\0', 16)
    end
    return record, fits, used, time, back, refundable
  end, close
end
