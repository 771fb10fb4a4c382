-- The twins of algo.Limit's refund and Returnable, for the buckets, the fixed window and the sliding
-- counter. Their state is described in counts.lua. Few batches need them, so they are made on demand.
local function newRefunds()
  local refunds = {}

  -- Returns when the bucket is empty.
  function refunds.restoredAt(limit, s)
    return s.at + muladddiv(s.used, limit.window, s.part + s.rate - 1, s.rate)
  end

  -- Gives back units of a charge that left the bucket to be restored at that time.
  local function bucketRefund(limit, s, restored, units)
    local ahead, untilEmpty = restored - s.at, refunds.restoredAt(limit, s) - s.at
    if ahead <= 0 or ahead > math.max(limit.recovery, untilEmpty) + 2 then
      return -- It has long drained, or is from before a step of the clock.
    elseif limit.kind == LEAKY_BUCKET and untilEmpty > ahead then
      return -- Others have their slots behind this one.
    end
    local whole, fraction = muladddiv(ahead, s.rate, 0, limit.window)
    if whole >= units then whole, fraction = units, 0 end
    s.used, s.part = s.used - whole, s.part - fraction
    if s.part < 0 then s.used, s.part = s.used - 1, s.part + limit.window end
    if s.used < 0 then s.used, s.part = 0, 0 end
  end

  -- Takes up to units of the charge off s, which is up to date. The book may be false. For a bucket it returns
  -- when the charge was to be restored.
  function refunds.refund(limit, s, book, charge, units)
    if s.rate == 0 or book and history.isReset(book, limit, charge) then
      return
    elseif limit.kind <= LEAKY_BUCKET then
      local restored = charge.stamp
      if book then
        restored = history.restored(book, charge, s.at, s.rate, (muladddiv(units, limit.window, s.rate - 1, s.rate)))
      end
      bucketRefund(limit, s, restored, units)
      return restored
    elseif charge.stamp >= s.start and charge.stamp < s.finish then
      s.used = math.max(s.used - units, 0)
    elseif limit.kind == SLIDING_COUNTER and charge.stamp >= s.start - limit.window and charge.stamp < s.start then
      s.part = math.max(s.part - units, 0)
    end
  end

  local function unitsIn(limit, s)
    if limit.kind == SLIDING_COUNTER then
      return s.used + muladddiv(s.part, s.finish - s.at, limit.window - 1, limit.window)
    end
    return s.used + (limit.kind <= LEAKY_BUCKET and s.part > 0 and 1 or 0)
  end

  -- Returns by how much the usage would fall if the open charges came back now.
  function refunds.returnable(limit, s, book)
    local back, used, part, units = { all = 0, refundable = 0 }, s.used, s.part, unitsIn(limit, s)
    for field in pairs(back) do
      for i = #book.open, 1, -1 do -- A leaky bucket takes back only its last slot.
        refunds.refund(limit, s, book, book.open[i], book.open[i][field])
      end
      back[field] = units - unitsIn(limit, s)
      s.used, s.part = used, part
    end
    return back
  end

  return refunds
end
