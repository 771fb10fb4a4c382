-- The step of the buckets, the fixed window and the sliding counter. Its record is the stored value.
-- A calendar is the number of its first period, and then the starts of five.
local function stepCounts(key, kind, quota, window, recovery, calendar, now, minTTL, verb, capacity, need, cost)
  local value, at, used, part, rate = states[key], now, 0, 0, quota
  if value then
    at, used, part, rate = unpack('<dddd', value, 3)
  elseif value == nil then
    value = pcallRedis('GET', key)
    if value then
      if #value ~= 34 then return faultOf(value) end
      local version, storedKind
      version, storedKind, at, used, part, rate = unpack(STATE, value)
      if not (version == VERSION and storedKind == kind and at % 1 + used % 1 + part % 1 + rate % 1 == 0
          and at * at < 2 ^ 106 and used >= 0 and used <= 1e15 and rate >= 1 and rate <= 1e12
          and used / rate * window <= 2 * MAX_RECOVERY
          and (calendar or part >= 0 and part < (kind == COUNTER and 1e15 or window))) then
        return faultOf(value)
      end
    end
  end
  if quota > rate then rate = quota end

  -- Bring the state to now. A short step back is waited out, and a long one keeps the usage.
  local changed, before, storedAt = at - now > recovery, at, at
  if changed then
    if kind == COUNTER then
      used, part = used + muladddiv(part, window - at % window, window - 1, window), 0
    end
    at, before = now, now
  elseif now > at then
    at = now
  end
  local units, start, finish, period = used, nil, nil, nil
  if kind <= LEAKY then
    local whole, fraction = muladddiv(at - before, rate, 0, window)
    used, part = used - whole, part - fraction
    if part < 0 then used, part = used - 1, part + window end
    if used < 0 then used, part = 0, 0 end
    units = part > 0 and used + 1 or used
  else
    local windows
    if calendar then
      if at < calendar[2] or at >= calendar[6] then return faultOf(at) end
      period = 2
      while at >= calendar[period + 1] do period = period + 1 end
      start, finish = calendar[period], calendar[period + 1]
      local index = calendar[1] + period - 2
      windows, part = value and not changed and index - part or 0, index
    else
      start = at - at % window
      finish, windows = start + window, (start - before + before % window) / window
    end
    if windows > 0 and kind == COUNTER then
      used = math.max(used - (windows - 1) * rate, 0)
      part = math.min(used, rate)
      used = used - part
    elseif windows > 0 then
      used = math.max(used - windows * rate, 0)
    end
    units = kind == COUNTER and used + muladddiv(part, finish - at, window - 1, window) or used
  end

  local fits = capacity > 0 and need <= capacity - units
  local book = (verb == ADJUST and cost < 0 or not fits and verb ~= ADJUST and bookKey) and readBook()
  local stamp, back, refundable
  if verb == TAKE and fits and cost > 0 then
    used, rate, changed = used + cost, quota, true
    stamp = isOpen and (kind <= LEAKY and at + muladddiv(used, window, part + rate - 1, rate) or at)
  elseif verb == ADJUST or book then
    local function restoredAt(u, p)
      return at + muladddiv(u, window, p + rate - 1, rate)
    end

    -- Returns used and part after count units of a charge have come off u and p.
    local function refund(u, p, receipt, receiptOrder, receiptAt, count)
      if book and ledgers().isReset(book, receipt, receiptOrder) then
        return u, p
      elseif kind <= LEAKY then
        if book and quota > 0 then
          receipt = ledgers().restored(book, receipt, receiptOrder, receiptAt, (muladddiv(count, window, quota - 1, quota)))
        end
        local ahead = receipt - at
        local untilRestored = restoredAt(u, p) - at
        if ahead <= 0 or ahead > math.max(recovery, untilRestored) + 2 or kind == LEAKY and untilRestored > ahead then
          return u, p
        end
        local whole, fraction = muladddiv(ahead, quota, 0, window)
        if whole >= count then whole, fraction = count, 0 end
        u, p = u - whole, p - fraction
        if p < 0 then u, p = u - 1, p + window end
        if u < 0 then u, p = 0, 0 end
      elseif receipt >= start and receipt < finish then
        u = math.max(u - count, 0)
      elseif kind == COUNTER and receipt >= start - window and receipt < start then
        p = math.max(p - count, 0)
      end
      return u, p
    end

    -- Returns by how much the usage would fall if the named units of the open charges came back.
    local function returnable(field)
      local u, p = used, part
      for i = #book.open, 1, -1 do
        local open = book.open[i]
        u, p = refund(u, p, open.stamp, open.order, open.at, open[field])
      end
      if kind == COUNTER then
        return units - u - muladddiv(p, finish - at, window - 1, window)
      end
      return units - u - (kind <= LEAKY and p > 0 and 1 or 0)
    end

    if verb ~= ADJUST then
      back, refundable = returnable('all'), returnable('refundable')
    else
      if units == 0 then rate = quota end
      if cost > 0 and isLate and kind > LEAKY and chargeAt < start then
        if kind == COUNTER and chargeAt >= start - window then part = math.min(part + cost, capacity) end
      elseif cost > 0 then
        used = math.max(used, math.min(used + cost, capacity))
      elseif kind > LEAKY then
        used, part = refund(used, part, need, chargeOrder, chargeAt, -cost)
      else
        local restored = restoredAt(used, part)
        local wasLast = (book and ledgers().restored(book, need, chargeOrder, chargeAt, 0) or need) >= restored
        used, part = refund(used, part, need, chargeOrder, chargeAt, -cost)
        if not wasLast and restoredAt(used, part) < restored then
          ledgers().noteRefund(at, restored, restoredAt(used, part), math.max(restored - now, minTTL))
        end
      end
      changed = true
    end
  end

  if changed and used == 0 and (part == 0 or kind == FIXED) then
    states[key] = false
  elseif changed then
    local restored
    if kind <= LEAKY then
      restored = at + (used * window + part) / rate -- only for the TTL, so a double will do
    else
      local windows = muladddiv(used, 1, rate - 1, rate) + (kind == COUNTER and 1 or 0)
      restored = start + windows * window
      if calendar then -- past the periods that were sent, late is safe
        restored = period + windows <= 6 and calendar[period + windows] or restored + 86400e6
      end
    end
    states[key] = pack(STATE, VERSION, kind, at, used, part, rate)
    ttls[key] = restored - now > minTTL and restored - now or minTTL
  end
  return value, fits, units, stamp or storedAt, back, refundable
end
