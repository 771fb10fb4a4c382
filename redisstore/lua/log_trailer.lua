-- A refund would change every later total of a log. So deep in a log it only moves the refunded units
-- back to the first entry of their block, and a trailer after the last entry notes them as that entry's
-- excess, which does not count. A release that knows no trailers counts the excess until that entry
-- leaves, so it never admits too many. Once it has written to the log, the trailer is ignored.

-- Returns an empty trailer for the open log. Its cells are a string of one double for each block:
-- the excess of the block's first entry. Most logs have no trailer, and never make these functions.
local function newTrailer()
  local FIELDS, FIELDS_BYTES, CELL, CELL_BYTES = '<dddddddd', 64, '<d', 8
  local BLOCK = 128
  local trailer = {
    emptied = 0, -- how many entries have been left with no units since the log was last compacted
    excess = 0, -- the sum of the cells
    maxExcess = 2 ^ 50, -- With more, the stored totals of one window could wrap all the way around.
  }
  local cells, start = '', 0 -- The first cell's block begins at entry start.
  local cursor, passed = 0, 0 -- The cells before the cursor add up to passed.

  local function cell(n)
    local units = unpack(CELL, cells, n * CELL_BYTES + 1)
    if not (units % 1 == 0 and units >= 0 and units <= trailer.excess) then error('DAMAGED') end
    return units
  end

  local function cellsBefore(i)
    return math.max(math.min(math.ceil((i - start) / BLOCK), #cells / CELL_BYTES), 0)
  end

  -- Returns the excess of entry i and all later ones.
  function trailer.excessFrom(i)
    local n = cellsBefore(i)
    if n * CELL_BYTES == #cells then return 0 end
    while cursor < n do
      cursor, passed = cursor + 1, passed + cell(cursor)
    end
    while cursor > n do
      cursor, passed = cursor - 1, passed - cell(cursor - 1)
    end
    return trailer.excess - passed
  end

  function trailer.excessAt(i)
    local n = (i - start) / BLOCK
    return n % 1 == 0 and n >= 0 and n * CELL_BYTES < #cells and cell(n) or 0
  end

  -- Returns the entry that is to take the units that are refunded from entry i. The first refund
  -- decides where the blocks begin.
  function trailer.blockOf(i)
    if cells ~= '' then return i - (i - start) % BLOCK end
    return i - log.head < BLOCK and log.head or i
  end

  -- Adds to the excess of entry i, which is the first of a block.
  function trailer.addExcess(i, units)
    if cells == '' then start = i end
    local sum, position = pack(CELL, trailer.excessAt(i) + units), (i - start) / BLOCK * CELL_BYTES
    if position < 0 then
      cells, start = sum .. string.rep('\0', -position - CELL_BYTES) .. cells, i
    elseif position >= #cells then
      cells = cells .. string.rep('\0', position - #cells) .. sum
    else
      cells = string.sub(cells, 1, position) .. sum .. string.sub(cells, position + CELL_BYTES + 1)
    end
    trailer.excess, cursor, passed = trailer.excess + units, 0, 0
  end

  -- Forgets the excess of the entries before i.
  function trailer.dropBefore(i)
    local n = cellsBefore(i)
    if n == 0 then return end
    trailer.excess = trailer.excessFrom(i)
    cells = trailer.excess > 0 and string.sub(cells, n * CELL_BYTES + 1) or ''
    start, cursor, passed = start + n * BLOCK, 0, 0
  end

  -- Forgets the excess of entry i and all later ones.
  function trailer.dropFrom(i)
    local n, gone = cellsBefore(i), 0
    for later = n, #cells / CELL_BYTES - 1 do
      gone = gone + cell(later)
    end
    trailer.excess, cursor, passed = trailer.excess - gone, 0, 0
    cells = trailer.excess > 0 and string.sub(cells, 1, n * CELL_BYTES) or ''
  end

  -- Returns the bytes to store, for a log whose first entries are being cut off.
  function trailer.encode(cut)
    local emptied = cut > 0 and 0 or trailer.emptied
    if cells == '' and emptied == 0 then return '' end
    local seal = pack('<dddd', TRAILER_MARK, log.at, log.newestStamp, log.newestTotal)
    return seal .. pack('<dddd', emptied, trailer.excess, start - cut, #cells / CELL_BYTES) .. cells
  end

  -- Reads the trailer at the given byte, and reports whether it belongs to the log as that is now.
  -- To ignore a trailer is always safe, because it only holds refunds.
  function trailer.load(position)
    local fields = call('GETRANGE', log.key, format('%d', position), format('%d', position + FIELDS_BYTES - 1))
    if #fields < FIELDS_BYTES then return false end
    local _, at, newestStamp, newestTotal, emptied, excess, first, blocks = unpack(FIELDS, fields)
    if not (at == log.at and newestStamp == log.newestStamp and newestTotal == log.newestTotal
        and emptied % 1 + excess % 1 + first % 1 + blocks % 1 == 0
        and excess >= 0 and excess <= math.min((newestTotal - log.dropped) % WRAP, trailer.maxExcess)
        and (blocks == 0 and excess == 0 or blocks > 0 and first >= log.head and first + (blocks - 1) * BLOCK < log.count)) then
      return false
    end
    if blocks > 0 then
      position = position + FIELDS_BYTES
      cells = call('GETRANGE', log.key, format('%d', position), format('%d', position + blocks * CELL_BYTES - 1))
    end
    trailer.emptied, trailer.excess, start = emptied, excess, first
    return #cells == blocks * CELL_BYTES
  end

  return trailer
end
