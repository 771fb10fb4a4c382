-- The twin of algo.History, whose fields are in a ledger here. Its Until is called ends.
-- Few batches need these functions, so they are made on demand.

-- Returns the first i up to n with the least width.
local function narrowest(n, width)
  local best, least = 1, width(1)
  for i = 2, n do
    local w = width(i)
    if w < least then best, least = i, w end
  end
  return best
end

local function newHistory()
  local history, min, max = {}, math.min, math.max

  local function baseOf(h, stamp)
    for _, base in ipairs(h.bases) do
      if stamp <= base.stamp then return base.era end
    end
    return h.era
  end

  function history.eraOf(h, charge)
    local era = min(baseOf(h, charge.stamp) + (charge.mark or 0), h.era)
    return charge.era > h.era and era or max(era, charge.era)
  end

  function history.mark(h, limit, stamp)
    if limit.kind <= LEAKY_BUCKET then return h.era - baseOf(h, stamp) end
    return h.era ~= 0 and stamp == h.bases[1].stamp and min(h.era - h.bases[1].era, MAX_MARK) or 0
  end

  function history.isReset(h, limit, charge)
    local last, mark = h.bases[1], charge.mark or 0
    if limit.kind <= LEAKY_BUCKET then
      return history.eraOf(h, charge) < h.resetEra
    elseif h.era == 0 or charge.era == h.era then
      return false
    elseif mark > 0 then
      return last.era + mark ~= h.era or charge.stamp ~= last.stamp
    end
    return charge.stamp <= last.stamp
  end

  local function wipe(h)
    h.resetEra, h.runs, h.changes, h.rate, h.topRate = h.era, {}, {}, 0, 0
  end

  local function begin(h, order, now)
    if h.era == 0 or h.ends <= now then
      wipe(h)
      h.era, h.resetEra, h.ends, h.bases = max(order, h.era), 0, now, {}
    end
  end

  local function follow(h, order, now, rate)
    begin(h, order, now)
    if rate < h.rate then wipe(h) end
    h.rate = rate
  end

  local function endEra(h, now, finish)
    local bases = h.bases
    if #bases == 0 or finish > bases[#bases].stamp then
      local reach = finish + math.floor(max(finish - now, 0) / 4)
      h.ends = reach - reach % 1000 + 999
      bases[#bases + 1] = { stamp = h.ends, era = h.era }
    end
    while #bases > MAX_LEDGER_ENTRIES or #bases > 1 and bases[2].stamp <= now do
      bases[2].era = bases[1].era
      table.remove(bases, 1)
    end
    h.era = h.era + 1
  end

  function history.noteReset(h, order, at, ends)
    begin(h, order, at)
    if #h.bases == 0 or at > h.bases[1].stamp then h.bases = { { stamp = at, era = h.era } } end
    h.era = h.era + 1
    h.ends = max(h.ends, ends)
  end

  function history.noteBucketReset(h, order, now, finish)
    begin(h, order, now)
    endEra(h, now, finish)
    wipe(h)
  end

  local function runsUpTo(runs, era, stamp)
    local n = #runs
    while n > 0 and (runs[n].era > era or runs[n].era == era and runs[n].stamp > stamp) do
      n = n - 1
    end
    return n
  end

  local function rescaled(span, from, to)
    return min((muladddiv(span, from, to - 1, to)), MAX_RECOVERY)
  end

  local function applyTo(change, time, rate)
    return time <= change.at and time or change.at + rescaled(time - change.at, change.rate, rate)
  end

  local function atRate(h, stamp, era, rate)
    local fastest = 0
    for i, change in ipairs(h.changes) do
      if era < change.era then
        stamp, fastest = applyTo(change, stamp, i < #h.changes and h.changes[i + 1].rate or rate), h.topRate
      end
    end
    return stamp, fastest
  end

  function history.restored(h, charge, now, rate, drainTime)
    local stamp, era, runs = charge.stamp, history.eraOf(h, charge), h.runs
    if era == h.era then return stamp end
    if rate < h.rate then return now end
    local restored, fastest = atRate(h, stamp, era, rate)
    local latest, n = max(stamp, restored), runsUpTo(runs, era, stamp)
    if n > 0 then restored = restored - runs[n].sooner end
    if n < #runs then restored = min(restored, runs[n + 1].start) end

    local start = charge.order ~= 0 and charge.at or -EXACT
    while n > 0 and runs[n].stamp ~= -EXACT do
      n = n - 1
    end
    if n > 0 and runs[n].start < latest then start = max(start, runs[n].start) end
    if start < now and fastest > rate then start = now - rescaled(min(now - start, MAX_RECOVERY), fastest, rate) end
    restored = max(restored, min(start + drainTime, latest))

    local whole = min(now + drainTime, latest)
    return restored < whole and restored + #runs >= whole and whole or restored
  end

  local function addEra(h, now, finish)
    local runs = h.runs
    local drained = #runs
    while drained > 1 and runs[drained].start >= now do
      drained = drained - 1
    end
    for _ = 2, drained do
      table.remove(runs, 1)
    end
    runs[#runs + 1] = { era = h.era, stamp = -EXACT, sooner = 0, start = finish }
    while #runs > MAX_LEDGER_ENTRIES do
      local i = narrowest(#runs - 2, function(i)
        local length, apart = runs[i + 2].start - runs[i].start, math.abs(runs[i + 1].sooner - runs[i].sooner)
        return (length + apart) / math.sqrt(max(runs[i + 2].start - now, 1))
      end)
      runs[i].sooner = max(runs[i].sooner, table.remove(runs, i + 1).sooner)
    end
  end

  local function split(h, era, stamp, restored)
    local n = runsUpTo(h.runs, era, stamp)
    local holder, after = h.runs[n], h.runs[n + 1]
    local lastEra = not after and h.era - 1 or after.stamp == -EXACT and after.era - 1 or after.era
    if holder and (holder.era ~= lastEra or holder.era == era and holder.stamp == stamp) then return n end
    table.insert(h.runs, n + 1, {
      era = era, stamp = stamp, sooner = holder and holder.sooner or 0, start = after and min(restored, after.start) or restored,
    })
    return n + 1
  end

  function history.noteRefund(h, order, now, charge, restored, before, after, rate)
    follow(h, order, now, rate)
    local era, runs, sooner = history.eraOf(h, charge), h.runs, before - after
    if era < h.era and #runs > 0 and runs[#runs].start == before then
      runs[#runs] = nil
    else
      endEra(h, now, before)
    end
    local first = split(h, era, charge.stamp, max(min(restored, before), now + sooner))
    for i = first, #runs do
      local run = runs[i]
      run.sooner = min(run.sooner + sooner, MAX_RECOVERY)
      if i > first or run.era == era and run.stamp == charge.stamp then
        run.start = max(run.start - sooner, min(run.start, now))
      end
    end
    addEra(h, now, after)
  end

  -- The bucket was to be empty at the time before, and goes on at the rate.
  function history.noteRate(h, order, now, change, before, rate)
    local after = applyTo(change, before, rate)
    follow(h, order, now, change.rate)
    endEra(h, now, max(before, after))
    for _, run in ipairs(h.runs) do
      run.start, run.sooner = applyTo(change, run.start, rate), rescaled(run.sooner, change.rate, rate)
    end
    addEra(h, now, after)

    change.era, h.rate, h.topRate = h.era, rate, max(h.topRate, change.rate)
    h.changes[#h.changes + 1] = change
    if #h.changes > MAX_LEDGER_ENTRIES then
      table.remove(h.changes, 1)
      h.changes[1].rate = 0
    end
  end

  return history
end
