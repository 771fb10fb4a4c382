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
  local changed, before = at - now > recovery, at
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
  if verb == TAKE and fits and cost > 0 then
    used, rate, changed = used + cost, quota, true
  elseif verb == ADJUST then
    local receipt = need
    if units == 0 then rate = quota end
    if cost > 0 then
      used = math.max(used, math.min(used + cost, capacity))
    elseif kind <= LEAKY then
      local ahead = receipt - at
      local othersQueued = kind == LEAKY and muladddiv(used, window, part + rate - 1, rate) > ahead
      if ahead > 0 and ahead <= recovery + 2 and not othersQueued then
        local whole, fraction = muladddiv(ahead, quota, 0, window)
        if whole >= -cost then whole, fraction = -cost, 0 end
        used, part = used - whole, part - fraction
        if part < 0 then used, part = used - 1, part + window end
        if used < 0 then used, part = 0, 0 end
      end
    elseif receipt >= start and receipt < finish then
      used = math.max(used + cost, 0)
    elseif kind == COUNTER and receipt >= start - window and receipt < start then
      part = math.max(part + cost, 0)
    end
    changed = true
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
  return value, fits, units
end
