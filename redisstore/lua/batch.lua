-- Runs a batch of calls; wire.go describes the input and the reply. KEYS[1] remembers the sender's
-- last reply, so that a batch that is sent again is not charged again.

local LOOK, TAKE, ADJUST, RESET = 0, 1, 2, 3
local OPTIONAL, CLOCK, BAN, CALENDAR = 1, 2, 4, 8
local RECORD, UNCHARGED, CHARGED = '<Bdddd', 0, 1

local input = ARGV[1]
local sequence, keepMillis, mustWrite, pos = unpack('<ddB', input)
local last = redis.pcall('GET', KEYS[1])
local lastSequence = type(last) == 'string' and #last >= 16 and unpack('<d', last) or 0
if lastSequence >= sequence and lastSequence < EXACT then
  return last
end

local time = call('TIME')
local serverNow = time[1] * 1e6 + time[2]
local records, nextRecord, nextKey = { pack('<dd', sequence, serverNow) }, 2, 2
local capacity, need, cost, log

local function load(key)
  if kind ~= LOG then return loadCounts(key) end
  log = log or newLog()
  return log.load(key)
end

local function save(key)
  if kind == LOG then log.save() else saveCounts(key) end
end

-- Records the state before the charge, and returns whether need fits and the units in use.
local function decide(key, record, charge)
  local changed = load(key)
  local units = inUse()
  local fits = capacity > 0 and need <= capacity - units
  charge = charge and fits
  records[record] = pack(RECORD, charge and CHARGED or UNCHARGED, at, used, part, rate)
  if kind == LOG then
    local spent = units + (charge and cost or 0) == capacity
    local awaited, newest = log.stamps(not fits and capacity - need or spent and units - 1 or 0)
    records[record + 1] = pack(RECORD, 0, awaited, newest, 0, 0)
  end
  if charge and cost > 0 then
    if kind == LOG then log.charge(cost) else used = used + cost end
    rate, changed = quota, true
  end
  if changed then save(key) end
  return fits, units
end

-- In an adjustment, need is the receipt, cost the change, and capacity the cap on debt.
local function adjust(key, record)
  load(key)
  if inUse() == 0 then rate = quota end
  local more = math.min(cost, capacity - used)
  if cost < 0 then
    (kind == LOG and log.refund or refundCounts)(need, -cost)
  elseif more > 0 and kind == LOG then
    log.overrun(more)
  elseif more > 0 then
    used = used + more
  end
  if inUse() == 0 then
    call('DEL', key)
    longestTTL = EXACT
  else
    save(key)
  end
  records[record] = pack(RECORD, CHARGED, 0, 0, 0, 0)
  return true
end

-- Records what is wrong with one key. Any other error is the server's, and ends the batch.
local function recordFault(record, err)
  local text = type(err) == 'table' and err.err or err
  for i, fault in ipairs({ 'CALENDAR', 'WRONGTYPE', 'DAMAGED', 'NEWER' }) do
    if string.find(text, fault, 1, true) then
      records[record] = pack(RECORD, CHARGED + i, at or 0, 0, 0, 0)
      return fault
    end
  end
  error(err)
end

-- Runs the next count ops, and returns whether all that are not optional passed. With refused, it
-- lists there the records of those that did not, or if it is to charge leaves those out.
local function run(step, count, charge, refused)
  local passed = true
  for _ = 1, count do
    local flags, burst, ban
    kind, flags, quota, window, recovery, capacity, need, cost, pos = unpack('<BBdddddd', input, pos)
    now, minTTL, calendar = serverNow, 1, nil
    if flags > OPTIONAL then
      if flags % (2 * CLOCK) >= CLOCK then
        minTTL, now, pos = 3600000, unpack('<d', input, pos) -- the server cannot tell when it ends
      end
      if flags % (2 * BAN) >= BAN then
        burst, ban, pos = unpack('<dd', input, pos)
      end
      if flags >= CALENDAR then
        calendar = { unpack('<dddddd', input, pos) }
        pos = calendar[7]
      end
    end
    local key, record = KEYS[nextKey], nextRecord
    nextKey, nextRecord = nextKey + (ban and 2 or 1), record + (kind == LOG and 2 or 1) + (ban and 1 or 0)
    if kind == LOG and not records[record] then
      records[record + 1] = pack(RECORD, 0, 0, 0, 0, 0)
    end

    if not refused or not charge then
      local ok, fits, units = pcall(step, key, record, charge)
      local fault = not ok and recordFault(record, fits)
      if ban and fault then
        records[nextRecord - 1] = records[record]
      elseif ban then
        local offends, free = need > 0 and need <= burst and need > burst - units, nil
        kind, quota, window, recovery, capacity, need, cost, calendar = 1, 1, 1, ban, ban, ban, ban, nil
        ok, free = pcall(decide, KEYS[nextKey - 1], nextRecord - 1, offends)
        fault, fits = not ok and recordFault(nextRecord - 1, free), fits and free
      end
      if fault or not fits then
        passed = passed and flags % 2 == OPTIONAL and fault ~= 'CALENDAR'
        if refused then refused[record] = true end
      end
    elseif not refused[record] then
      need = cost -- what the earlier ops charge is in the state by now
      step(key, record, true)
    end
  end
  return passed
end

while pos <= #input do
  local verb, count, alone
  verb, count, alone, pos = unpack('<BIB', input, pos)
  if verb == RESET then
    call('DEL', KEYS[nextKey], KEYS[nextKey + 1])
    nextKey, longestTTL = nextKey + 2, EXACT
  elseif verb == ADJUST then
    run(adjust, 1)
  elseif verb == LOOK or alone == 1 then
    run(decide, count, verb == TAKE)
  else
    local startPos, startKey, startRecord, refused = pos, nextKey, nextRecord, {}
    if run(decide, count, false, refused) then
      pos, nextKey, nextRecord = startPos, startKey, startRecord
      run(decide, count, true, refused)
    end
  end
end

-- Once all that the batch wrote has expired, running it again does no harm.
local reply = table.concat(records)
if longestTTL > 0 or mustWrite == 1 then
  local ttl = mustWrite == 1 and keepMillis or math.min(longestTTL, math.max(keepMillis, minTTL or 0))
  call('SET', KEYS[1], reply, 'PX', string.format('%d', ttl))
end
return reply
