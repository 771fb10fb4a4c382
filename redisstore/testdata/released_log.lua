-- The sliding log's part of the first release's script. Servers run it during a rolling deploy: it must never change.
-- The files of this folder are joined into one script, in the order given in script.go. They are
-- the twin of package algo, with times in microseconds. Every number is a whole one below 2^53.
-- They only decide what to charge and store: the client works out the waits from the state.
--
-- Redis makes every function and table anew for each run, so there are few of either. Each kind of
-- state has one step function, which takes:
--   key, kind, quota, window, recovery, calendar   the limit
--   now, minTTL                                    the time
--   verb, capacity, need, cost                     for ADJUST: the cap on debt, the receipt, the change
-- It returns a record of the state before any charge, whether need fits, and the units in use.
-- For a key that it cannot read, it returns a fault's record alone.

local call, pcallRedis, pack, unpack, format = redis.call, redis.pcall, struct.pack, struct.unpack, string.format
local STATE, VERSION = '<BBdddd', 1
local LEAKY, FIXED, LOG, COUNTER = 2, 3, 4, 5 -- 1 is the token bucket
local LOOK, TAKE, ADJUST, RESET = 0, 1, 2, 3
local EXACT, MAX_RECOVERY = 2 ^ 53, 36525 * 86400e6

-- Writes wait here until the batch ends, so that a busy key is written once. A state that was
-- deleted is false.
local states, ttls = {}, {}
local longestTTL = 0

-- Returns the quotient and remainder of (a * b + c) / d, for d below 2^45.
-- A quotient that is too large to be exact is still larger than any count.
local function muladddiv(a, b, c, d)
  local sum = a * b + c
  if sum < 2 ^ 53 then
    local rem = sum % d
    return (sum - rem) / d, rem
  end
  -- Long multiplication, 7 bits of b at a time, keeps each step below 2^53.
  local low, quo, rem, place = a % d, 0, 0, 1
  while place * 128 <= b do
    place = place * 128
  end
  while place >= 1 do
    sum = rem * 128 + low * ((b - b % place) / place % 128)
    rem = sum % d
    quo, place = quo * 128 + (sum - rem) / d, place / 128
  end
  sum = rem + c
  rem = sum % d
  return quo + (a - low) / d * b + (sum - rem) / d, rem
end

-- Returns the record that says why value, which Redis gave for a state, is none. For a number it
-- says that the calendar does not reach that time.
local function faultOf(value)
  local CALENDAR, WRONG_TYPE, DAMAGED, NEWER = 1, 2, 3, 4
  if type(value) == 'number' then
    return struct.pack('<BBdddd', 0, CALENDAR, value, 0, 0, 0)
  elseif type(value) == 'table' and not string.find(value.err, 'WRONGTYPE') then
    error(value) -- the server's own trouble
  end
  local version = type(value) == 'string' and (string.byte(value) or 0)
  local fault = not version and WRONG_TYPE or version > 1 and version < 9 and NEWER or DAMAGED
  return struct.pack('<BBdddd', 0, fault, 0, 0, 0, 0)
end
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

    -- The record ends with the stamp of the entry that the caller is to wait for, and the newest.
    local level = not fits and capacity - need or used + (charges and cost or 0) == capacity and used - 1 or 0
    local awaited = verb ~= ADJUST and level > 0 and entry((search(-EXACT, level))) or newestStamp
    local record = pack('<BBdddddd', VERSION, LOG, newAt, used, newOffset, newRate, awaited, newestStamp)
    if not (changed or charges or verb == ADJUST) then
      return record, fits, used
    end

    at, offset, rate, head, dropped = newAt, newOffset, (charges or used == 0) and quota or newRate, first, before
    local more = charges and cost or verb == ADJUST and math.min(cost, capacity - used) or 0
    if more > rate then -- whole quotas of an overrun block the key for a window each
      local windows = muladddiv(more - 1, 1, 0, rate)
      stamp = math.min((used > 0 and math.max(stamp, newestStamp) or stamp) + windows * window, stamp + MAX_RECOVERY)
      add(stamp - window, rate)
      more = more - windows * rate
    end
    if more > 0 then
      add(stamp, more)
    elseif cost < 0 then
      refund(need, -cost)
    end
    ttl = math.max(newestStamp - offset + window - now, minTTL)
    if head == count then close() end
    return record, fits, used
  end

  return function(...)
    local ok, record, fits, used = pcall(step, ...)
    if not ok and not string.find(tostring(record), 'DAMAGED') then
      error(record)
    elseif fits == nil then
      key, ttl = nil, nil
      return (ok and record or faultOf('')) .. string.rep('\0', 16)
    end
    return record, fits, used
  end, close
end
-- Runs a batch of calls; wire.go describes the input and the reply. KEYS[1] remembers the sender's
-- last reply, so that a batch that is sent again is not charged again.

local OPTIONAL, CLOCK, BAN, CALENDAR = 1, 2, 4, 8
local ABSENT = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
local keys, input = KEYS, ARGV[1]

local sequence, keepReply, mustWrite, pos = unpack('<ddB', input)
local last = pcallRedis('GET', keys[1])
local lastSequence = last and #last >= 16 and unpack('<d', last) or 0
if lastSequence >= sequence and lastSequence < EXACT then
  return last
end

local time = call('TIME')
local serverNow = time[1] * 1e6 + time[2]
local stepLog, closeLog

-- Key k's record is at 2k - 2, and is followed by whether it was charged.
local reply, k = { pack('<dd', sequence, serverNow) }, 2

-- A call of several keys is gone through twice: first to look, and if all pass again to charge.
local verb, first, firstPos, left, passed, refused, charging = nil, nil, nil, 0, nil, nil, nil
while pos <= #input do
  local kind, flags, quota, window, recovery, capacity, need, cost
  if left == 0 then
    verb, left, pos = unpack('<BI', input, pos)
    first, firstPos, passed, charging = k, pos, true, false
    refused = verb == TAKE and left > 1 and {}
  end
  if verb == RESET then
    if closeLog then closeLog() end
    for i = k, k + left - 1 do
      states[keys[i]], reply[2 * i - 2], reply[2 * i - 1] = false, ABSENT, '\0'
    end
    k, left = k + left, 0
  else
    kind, flags, quota, window, recovery, capacity, need, cost, pos = unpack('<BBdddddd', input, pos)
    local now, minTTL, burst, ban, calendar = serverNow, 1, nil, nil, nil
    if flags > OPTIONAL then
      if flags % (2 * CLOCK) >= CLOCK then
        minTTL, now, pos = 3600e6, unpack('<d', input, pos) -- the server cannot tell when it ends
        keepReply = math.max(keepReply, minTTL)
      end
      if flags % (2 * BAN) >= BAN then
        burst, ban, pos = unpack('<dd', input, pos)
      end
      if flags >= CALENDAR then
        calendar = { unpack('<dddddd', input, pos) }
        pos = calendar[7]
      end
    end
    if kind == LOG and not stepLog then
      stepLog, closeLog = newLog()
    end

    if not (charging and refused[k]) then
      local does = refused and not charging and LOOK or verb
      if charging then need = cost end -- what the earlier ops charge is in the state by now
      local record, fits, units = (kind == LOG and stepLog or stepCounts)(
        keys[k], kind, quota, window, recovery, calendar, now, minTTL, does, capacity, need, cost)
      reply[2 * k - 2], reply[2 * k - 1] = record or ABSENT, fits and does == TAKE and '\1' or '\0'
      if ban and not charging then
        local offends = units and need > 0 and need <= burst and need > burst - units
        local banRecord, free = stepCounts(keys[k + 1], 1, 1, 1, ban, nil, now, minTTL, offends and TAKE or LOOK, ban, ban, ban)
        reply[2 * k], reply[2 * k + 1], fits = banRecord or ABSENT, free and offends and '\1' or '\0', fits and free
      end
      if refused and not fits then
        -- Even an optional op stops a call whose calendar missed, as the client sends that again.
        refused[k], passed = true, passed and flags % 2 == OPTIONAL and not (record and string.find(record, '^%z\1'))
      end
    end
    k, left = k + (ban and 2 or 1), left - (ban and 2 or 1)
    if left == 0 and refused and passed and not charging then
      k, pos, left, charging = first, firstPos, k - first, true
    end
  end
end

if closeLog then closeLog() end
for key, state in pairs(states) do
  if state then
    local ttl = ttls[key]
    call('PSETEX', key, format('%d', (ttl + 999) / 1000), state) -- whole milliseconds, rounded up
    if ttl > longestTTL then longestTTL = ttl end
  else
    call('DEL', key)
    longestTTL = keepReply
  end
end

-- Once all that the batch wrote has expired, running it again does no harm.
reply = table.concat(reply)
if longestTTL > 0 or mustWrite == 1 then
  local ttl = mustWrite == 1 and keepReply or math.min(longestTTL, keepReply)
  call('PSETEX', keys[1], format('%d', math.max(ttl / 1000, 1)), reply)
end
return reply
