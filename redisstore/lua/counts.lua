-- The buckets, the fixed window and the sliding counter.

-- Returns the number of the window that holds t. A calendar is the number of its first period,
-- and then the starts of five.
local function windowIndex(t)
  if not calendar then
    return (t - t % window) / window
  end
  for i = 2, 5 do
    if calendar[i] <= t and t < calendar[i + 1] then
      return calendar[1] + i - 2
    end
  end
  at = t
  error('CALENDAR')
end

local function windowStart(index)
  if not calendar then
    return index * window
  end
  local i = index - calendar[1] + 2
  if i <= 6 then
    return calendar[i]
  end
  return calendar[6] + (i - 6) * window + 86400e6 -- only for a TTL, so late is safe
end

local function lowerBucket(units, fraction)
  used, part = used - units, part - fraction
  if part < 0 then
    used, part = used - 1, part + window
  end
  if used < 0 then
    used, part = 0, 0
  end
end

-- Returns the units in use, rounded up.
local function inUse()
  if part == 0 or kind == FIXED or kind == LOG then
    return used
  elseif kind == COUNTER then
    return used + muladddiv(part, window - at % window, window - 1, window)
  end
  return used + 1
end

-- Returns the time at which nothing is in use.
local function restoredAt()
  if kind <= LEAKY then
    return at + muladddiv(used, window, part + rate - 1, rate)
  end
  local windows = muladddiv(used, 1, rate - 1, rate)
  return windowStart(windowIndex(at) + windows + (kind == COUNTER and 1 or 0))
end

-- Sets the state to that of key at now, and returns whether it has to be saved.
local function loadCounts(key)
  local value = call('GET', key)
  if not value then
    at, used, part, rate = now, 0, calendar and windowIndex(now) or 0, quota
    return false
  end
  local version, storedKind
  if #value == STATE_BYTES then
    version, storedKind, at, used, part, rate = unpack(STATE, value)
  end
  if version ~= VERSION or storedKind ~= kind or not (at % 1 == 0 and used % 1 == 0 and part % 1 == 0 and rate % 1 == 0
      and at < EXACT and at > -EXACT and used >= 0 and used <= 1e15 and rate >= 1 and rate <= 1e12
      and used / rate * window <= 2 * MAX_RECOVERY and (calendar or part >= 0 and part < (kind == COUNTER and 1e15 or window))) then
    checkHeader(value, false)
  end
  if quota > rate then rate = quota end
  if at - now > recovery then
    if kind == COUNTER then
      used, part = inUse(), 0
    elseif calendar then
      part = windowIndex(now)
    end
    at = now
    return true
  elseif now <= at then
    if calendar then windowIndex(at) end -- fails now, before anything is written
    return false
  end
  if kind <= LEAKY then
    lowerBucket(muladddiv(now - at, rate, 0, window))
  else
    local index = windowIndex(now)
    local windows = index - (calendar and part or windowIndex(at))
    if windows > 0 and kind == COUNTER then
      used = math.max(used - (windows - 1) * rate, 0)
      part = math.min(used, rate)
      used = used - part
    elseif windows > 0 then
      used, part = math.max(used - windows * rate, 0), calendar and index or 0
    end
  end
  at = now
  return false
end

local function saveCounts(key)
  call('SET', key, pack(STATE, VERSION, kind, at, used, part, rate), 'PX', ttlUntil(restoredAt()))
end

local function refundCounts(receipt, units)
  if kind <= LEAKY then
    local ahead = receipt - at
    if ahead <= 0 or ahead > recovery + 2 or kind == LEAKY and restoredAt() > receipt then
      return
    end
    local most, fraction = muladddiv(ahead, quota, 0, window)
    if most >= units then
      most, fraction = units, 0
    end
    lowerBucket(most, fraction)
    return
  end
  local index = windowIndex(at)
  if receipt >= windowStart(index + 1) then
    return
  elseif receipt >= windowStart(index) then
    used = math.max(used - units, 0)
  elseif kind == COUNTER and receipt >= windowStart(index - 1) then
    part = math.max(part - units, 0)
  end
end
