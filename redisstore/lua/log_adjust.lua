-- This file changes the charges in a sliding log.

-- Takes up to units off the entry with the given stamp. All entries must be stored ones.
local function refundLog(receipt, units)
  local NEAR_END = 64 -- Up to this many later entries are rewritten, so most logs need no trailer.
  local MAX_SWEPT = 2 ^ 14 -- A longer log would keep Redis busy, so its empty entries stay until they leave.
  local trailer = log.trailer

  local function totalBefore(i)
    if i == log.head then return log.dropped end
    local _, total = entry(i - 1)
    return total
  end

  -- Returns the stamp of entry i, the units that count in it, and its stored total.
  local function held(i, before)
    local stamp, total = entry(i)
    local count = (total - before) % WRAP - (trailer and trailer.excessAt(i) or 0)
    if count < 0 then error('DAMAGED') end
    return stamp, count, total
  end

  -- Removes entry i and all later ones.
  local function truncate(i)
    if trailer then trailer.dropFrom(i) end
    log.newestTotal = totalBefore(i)
    log.newestStamp = i > log.head and entry(i - 1) or 0
    log.count, log.kept = i, i
  end

  -- Makes the refund by writing the entries from first on anew, without excess and empty entries.
  local function rewrite(first)
    local tail, before = {}, totalBefore(first)
    local newestStamp, newestTotal = nil, before
    for i = first, log.count - 1 do
      local stamp, count, total = held(i, before)
      if stamp == receipt then count = count - units end
      if count > 0 then
        newestStamp, newestTotal = stamp, (newestTotal + count) % WRAP
        tail[#tail + 1] = pack(ENTRY, newestStamp, newestTotal)
      end
      before = total
    end
    truncate(first)
    if newestStamp then
      log.tail, log.count, log.newestStamp, log.newestTotal = tail, first + #tail, newestStamp, newestTotal
    elseif first > log.head and select(2, held(first - 1, totalBefore(first - 1))) == 0 then
      -- The newest entry tells when the log is empty, so it must hold units.
      local last, beforeLast = search(-EXACT, 0, log.count)
      truncate(select(2, held(last, beforeLast)) > 0 and last + 1 or last)
    end
  end

  -- Moves the units from entry last to entry first, by raising the stored totals between them.
  local function moveBack(first, last)
    if first == last then return end
    local start, layout = LOG_HEADER_BYTES + first * ENTRY_BYTES, '<' .. string.rep('dd', last - first)
    local stored = call('GETRANGE', log.key, format('%d', start), format('%d', LOG_HEADER_BYTES + last * ENTRY_BYTES - 1))
    local numbers, length = { unpack(layout, stored) }, 2 * (last - first)
    for i = 2, length, 2 do
      numbers[i] = (numbers[i] + units) % WRAP
    end
    local spread = table.unpack or _G.unpack -- Lua 5.4 has the first, and 5.1 the second.
    call('SETRANGE', log.key, format('%d', start), pack(layout, spread(numbers, 1, length)))
    log.page = ''
  end

  local index, before = search(receipt - 1, nil, log.count)
  if index == log.count then return end
  local stamp, count = held(index, before)
  if stamp ~= receipt or count == 0 then return end
  units = math.min(units, count)
  if log.count - index - 1 <= NEAR_END then return rewrite(index) end

  trailer = trailer or newTrailer()
  log.trailer = trailer
  if units == count then trailer.emptied = trailer.emptied + 1 end
  local size = log.count - log.head
  if trailer.emptied > size / 2 and size <= MAX_SWEPT or trailer.excess + units > trailer.maxExcess then
    trailer.emptied = 0
    return rewrite(log.head)
  end
  local first = math.max(trailer.blockOf(index), log.head)
  moveBack(first, index)
  if first == log.head then -- The units move on into the total that has left the log.
    log.dropped = (log.dropped + units) % WRAP
  else
    trailer.addExcess(first, units)
  end
end

-- Logs units beyond what op's charge had. Each whole quota of them blocks the key for a window.
local function logOverrun(op, units, used)
  local stamp, rate, window = view.stamp, log.rate, op.limit.window
  if units > rate then
    local windows = muladddiv(units - 1, 1, 0, rate)
    stamp = math.min((used > 0 and math.max(stamp, log.newestStamp) or stamp) + windows * window, stamp + MAX_RECOVERY)
    add(stamp - window, rate)
    units = units - windows * rate
  end
  if op.isLate then stamp = math.min(op.charge.at + log.offset, stamp) end -- They were admitted during an outage.
  add(stamp, units)
end

local function adjustOnLog(op)
  local mustOpen = log.key ~= op.key or op.cost < 0 and log.kept < log.count
  local fault = mustOpen and openLog(op.key)
  if fault then return fault .. NO_STAMPS end
  local used = advanceLog(op)
  keepView(used == 0 and op.limit.quota or op.cost < 0 and log.rate or view.rate)
  local overrun = math.min(op.cost, op.capacity - used)
  if op.cost < 0 then
    local book = readBook(op)
    if not (book and history.isReset(book, op.limit, op.charge)) then refundLog(op.charge.stamp, -op.cost) end
  elseif overrun > 0 then
    logOverrun(op, overrun, used)
  end
  markChanged(op)
  if not log.key then openLog(op.key) end
  return logRecord((advanceLog(op)), 0), true
end

function adjustLog(op)
  local ok, record, isRead = pcall(adjustOnLog, op)
  if not ok then return damageOf(record) end
  return record, isRead
end
