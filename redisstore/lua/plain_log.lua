-- The shortcut for a sliding log that is short enough to be read and written whole. It is decideOnLog for
-- one with no debt, no trailer, no other rate and no step of the clock.

local leftBy, ttl = now - window, window > minTTL and window or minTTL

for place = 2, #keys - 1, 2 do
  local key = keys[place]
  local value = states[key] or pcallRedis('GETRANGE', key, '0', SHORT_LOG_END)
  local size, first, dropped, newestStamp, newestTotal = #value, 1, 0, 0, 0 -- The entries from byte first on count.
  if value ~= '' then
    if size < LOG_HEADER_BYTES + ENTRY_BYTES then return runGeneral() end
    local version, storedKind, at, offset, rate, head, count
    version, storedKind, at, offset, rate, head, count, dropped, first = unpack(LOG_HEADER, value)
    newestStamp, newestTotal = unpack(ENTRY, value, size - ENTRY_BYTES + 1)
    if not (version == VERSION and storedKind == kind and rate == quota and offset == 0 and head == 0
        and size == LOG_HEADER_BYTES + count * ENTRY_BYTES and at % 1 + count % 1 + newestStamp % 1 == 0
        and at >= 0 and at <= now and newestStamp <= now and newestTotal + cost < WRAP) then
      return runGeneral()
    end
    while first < size do
      local stamp, total = unpack(ENTRY, value, first)
      if stamp > leftBy then break end
      first, dropped = first + ENTRY_BYTES, total
    end
  end
  local used = newestTotal - dropped
  if not (used % 1 == 0 and used >= 0 and used <= quota) then return runGeneral() end

  local fits, awaited = need <= capacity - used, newestStamp
  local level = not fits and capacity - need or used + cost == capacity and used - 1 or 0
  for pos = first, level > 0 and size or 0, ENTRY_BYTES do
    local stamp, total = unpack(ENTRY, value, pos)
    awaited = stamp
    if newestTotal - total <= level then break end
  end
  reply[r] = pack(LOG_HEADER, VERSION, kind, now, used, 0, quota, awaited, newestStamp)
  if fits then
    if flags == CLOCK and hasMarks(pcallRedis('GET', keys[place + 1])) then return runGeneral() end
    local kept = string.sub(value, first, newestStamp == now and -ENTRY_BYTES - 1 or -1)
    local header = pack(LOG_HEADER, VERSION, kind, now, 0, quota, 0, #kept / ENTRY_BYTES + 1, dropped)
    states[key], ttls[key] = header .. kept .. pack(ENTRY, now, newestTotal + cost), ttl
  elseif hasOpenCharges(pcallRedis('GET', keys[place + 1])) then
    return runGeneral()
  end
  reply[r + 1], r = fits and YES or NO, r + 2
end
