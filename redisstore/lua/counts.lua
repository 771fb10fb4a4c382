-- The buckets, the fixed window and the sliding counter. Their record is the stored value.

-- The twin of algo.State. One table serves all the keys of a batch. A calendar window's part is the
-- number of its period. A window also has its start and its finish. If a bucket was stored under another
-- plan, ofOtherPlan holds that value.
local state = { at = 0, used = 0, part = 0, rate = 0, start = 0, finish = 0, ofOtherPlan = false }

-- Reads op's key into s. It returns the stored value, or false if there is none, and then any fault.
local function load(op, s)
  local limit, value = op.limit, states[op.key]
  if value == nil then value = pcallRedis('GET', op.key) end
  if not value then
    s.at, s.used, s.part, s.rate, s.ofOtherPlan = op.now, 0, 0, limit.quota, false
    return false
  elseif #value ~= STATE_BYTES then
    return false, faultOf(value)
  end
  local version, kind, at, used, part, rate = unpack(STATE, value)
  if not (version == VERSION and kind == limit.kind and at % 1 + used % 1 + part % 1 + rate % 1 == 0
      and at * at < 2 ^ 106 and used >= 0 and used <= MAX_DEBT and rate >= 1 and rate <= MAX_QUOTA
      and used / rate * limit.window <= 2 * MAX_RECOVERY
      and (part >= 0 and part < (kind == SLIDING_COUNTER and MAX_DEBT or limit.window) or limit.calendar)) then
    return false, faultOf(value)
  end
  s.at, s.used, s.part, s.rate = at, used, part, rate > limit.quota and rate or limit.quota
  s.ofOtherPlan = rate ~= limit.quota and kind <= LEAKY_BUCKET and op.place and value -- A ban has no place.
  return value
end

-- Brings s to now. It returns the units in use, rounded up, and whether s must be saved even if nothing
-- is charged. It returns nil if the calendar does not reach the time.
local function advance(limit, s, now)
  local kind, window, before, used, part = limit.kind, limit.window, s.at, s.used, s.part

  -- A short step back of the clock is waited out. After a longer one s moves to now with its usage.
  local hasMoved = before - now > limit.recovery
  if hasMoved then
    if kind == SLIDING_COUNTER then
      used, part = used + muladddiv(part, window - before % window, window - 1, window), 0
    end
    before = now
  end
  local at = now > before and now or before
  s.at = at

  if kind <= LEAKY_BUCKET then
    local whole, fraction = muladddiv(at - before, s.rate, 0, window)
    used, part = used - whole, part - fraction
    if part < 0 then used, part = used - 1, part + window end
    if used < 0 then used, part = 0, 0 end
    s.used, s.part = used, part
    return part > 0 and used + 1 or used, hasMoved
  end

  local calendar = limit.calendar
  if calendar then
    if at < calendar[1] or at >= calendar[5] then return nil end
    local period = 1
    while at >= calendar[period + 1] do period = period + 1 end
    local index = calendar.first + period - 1
    if index > part and not hasMoved then used = 0 end
    s.start, s.finish, s.used, s.part = calendar[period], calendar[period + 1], used, index
    return used, hasMoved
  end

  local start = at - at % window
  local windows = (start - before + before % window) / window
  s.start, s.finish = start, start + window
  if windows > 0 and kind == SLIDING_COUNTER then
    used = math.max(used - (windows - 1) * s.rate, 0)
    part = math.min(used, s.rate)
    used = used - part
  elseif windows > 0 then
    used = math.max(used - windows * s.rate, 0)
  end
  s.used, s.part = used, part
  if kind == SLIDING_COUNTER and part > 0 then
    return used + muladddiv(part, s.finish - at, window - 1, window), hasMoved
  end
  return used, hasMoved
end

-- The twin of algo.Limit's NoteRate.
local function noteRate(op, s)
  local _, _, at, used, part, rate = unpack(STATE, s.ofOtherPlan)
  if at - op.now > op.limit.recovery then at = op.now end
  local now, before = math.max(op.now, at), at + muladddiv(used, op.limit.window, part + rate - 1, rate)
  s.ofOtherPlan = false
  if s.rate ~= rate and before > now then
    readBook(op, true)
    ledger.note(op, history.noteRate, now, { at = s.rate > rate and at or now, rate = rate }, before, s.rate)
  end
end

-- Stores s under op's key, for as long as it has usage.
local function save(op, s)
  if s.ofOtherPlan then noteRate(op, s) end
  local limit, key, used, part, rate = op.limit, op.key, s.used, s.part, s.rate
  local kind = limit.kind
  if used == 0 and (part == 0 or kind == FIXED_WINDOW) then
    states[key] = false
    return
  end
  local restored
  if kind <= LEAKY_BUCKET then
    restored = s.at + (used * limit.window + part) / rate -- It is only for the TTL, so a double will do.
  elseif limit.calendar then
    -- It does not drain. But a state is damaged if it would not within 200 years, whatever its kind.
    restored, rate = s.finish, math.max(rate, math.ceil(used / 1000))
  else
    restored = s.start + (muladddiv(used, 1, rate - 1, rate) + (kind == SLIDING_COUNTER and 1 or 0)) * limit.window
  end
  local ttl, minTTL = restored - op.now, op.minTTL or 1
  states[key], ttls[key] = pack(STATE, VERSION, kind, s.at, used, part, rate), ttl > minTTL and ttl or minTTL
end

local refunds

function decideCounts(op, need, cost)
  local s, limit, capacity = state, op.limit, op.capacity
  local value, fault = load(op, s)
  if fault then return fault, {} end
  local storedAt = s.at
  local used, mustSave = advance(limit, s, op.now)
  if not used then return pack(STATE, 0, FAULT_CALENDAR, s.at, 0, 0, 0), {} end

  if capacity == 0 or need > capacity - used then
    local book = op.place and readBook(op)
    if book and not refunds then refunds = newRefunds() end
    if mustSave then save(op, s) end
    return value, { used = used, storedAt = storedAt, back = book and refunds.returnable(limit, s, book) }
  end
  if cost > 0 then
    s.used, s.rate = s.used + cost, limit.quota
    save(op, s)
  elseif mustSave then
    save(op, s)
  end
  if cost == 0 or not (op.isOpen or op.place and mayMark(op)) then return value end
  return value, nil, s.at + (limit.kind <= LEAKY_BUCKET and muladddiv(s.used, limit.window, s.part + s.rate - 1, s.rate) or 0),
    limit.kind == FIXED_WINDOW and s.start
end
