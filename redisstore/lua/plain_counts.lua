-- The shortcut for a bucket or a window. It is decideCounts for a state with no debt, no other rate and no
-- step of the clock.

local start, mostUsed = now - now % window, capacity > quota and capacity or quota

-- A charge that may get a mark needs its key's ledger too, so all keys are then read with one command.
-- That takes a key of another type for a missing one, so a missing state is asked for again.
local spread = table.unpack or _G.unpack -- Lua 5.4 has the first, and 5.1 the second.
local stored = (kind <= LEAKY_BUCKET or flags == CLOCK) and call('MGET', spread(keys, 2))

for place = 2, #keys - 1, 2 do
  local key = keys[place]
  local value, used, part, units = states[key] or stored and stored[place - 1] or pcallRedis('GET', key), 0, 0, 0
  if value then
    if #value ~= STATE_BYTES then return runGeneral() end
    local version, storedKind, before, rate
    version, storedKind, before, used, part, rate = unpack(STATE, value)
    if not (version == VERSION and storedKind == kind and rate == quota and before % 1 + used % 1 + part % 1 == 0
        and before >= 0 and before <= now and used >= 0 and used <= mostUsed
        and part >= 0 and part < (kind == SLIDING_COUNTER and quota + 1 or window)) then
      return runGeneral()
    end
    if kind <= LEAKY_BUCKET then
      local whole, fraction = muladddiv(now - before, quota, 0, window)
      used, part = used - whole, part - fraction
      if part < 0 then used, part = used - 1, part + window end
      if used < 0 then used, part = 0, 0 end
      units = part > 0 and used + 1 or used
    elseif kind == FIXED_WINDOW then
      if before < start then used = 0 end
      units = used
    else
      if before < start then
        part = before < start - window and 0 or used
        used = 0
      end
      units = part > 0 and used + muladddiv(part, start + window - now, window - 1, window) or used
    end
  end

  reply[r] = value or ABSENT
  if need <= capacity - units then
    if stored and stored[place] and hasMarks(stored[place]) then return runGeneral() end
    used = used + cost
    local ttl = kind <= LEAKY_BUCKET and (used * window + part) / quota or start + (kind == FIXED_WINDOW and 1 or 2) * window - now
    states[key], ttls[key] = pack(STATE, VERSION, kind, now, used, part, quota), ttl > minTTL and ttl or minTTL
    reply[r + 1] = YES
  else
    local book = stored and stored[place] or not stored and pcallRedis('GET', keys[place + 1])
    if hasOpenCharges(book) then return runGeneral() end
    reply[r + 1] = NO
  end
  r = r + 2
end
