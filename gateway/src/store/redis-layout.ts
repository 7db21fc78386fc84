import { checkName } from './backend.ts';
import { type Expiry, NEVER, type Table } from './store.ts';

// Every key starts with `tacet:`, and Redis expires it.
//   tacet:format            the format version, as decimal text
//   tacet:TABLE:KEY         the value
//   tacet:{TABLE}:KEY       the value, in a listed table, with two sorted sets in the same cluster slot:
//   tacet:{TABLE}.keys        the table's keys in order
//   tacet:{TABLE}.expiries    and by expiry
//   tacet:log:LOG           a hash: `first`, `next`, `bytes`, and each entry under its offset
//   tacet:seen:{TAG}ID      how many batches of writes one process has made on one shard
//   tacet:canary:N          empty and never used, so that a Redis that evicts takes it early
//   tacet:{bull}:audit:*    BullMQ's queue of records that await the audit webhook
export const FORMAT_KEY = 'tacet:format';
export const MIGRATION_KEY = 'tacet:migration';
export const CONVERTER_KEY = 'tacet:converter';
export const PING_KEY = 'tacet:ping';
export const CANARY_KEYS = Array.from({ length: 32 }, (_, n) => `tacet:canary:${n}`);
export const SEEN_PREFIX = 'tacet:seen:';
export const seenKey = (tag: string, id: string): string => `${SEEN_PREFIX}{${tag}}${id}`;
// The braces keep the queue's keys in one cluster slot.
export const AUDIT_QUEUE = { prefix: 'tacet:{bull}', name: 'audit' } as const;

/** The tables that are listed routinely. Listing any other walks every key in Redis. */
const LISTED: ReadonlySet<Table> = new Set(['keys', 'accounts', 'records', 'settings']);
export const isListed = (table: Table): boolean => LISTED.has(table);

export const entryKey = (table: Table, key: string): string =>
  `tacet:${isListed(table) ? `{${table}}` : table}:${checkName(key)}`;
export const indexKeys = (table: Table): [string, string] => [`tacet:{${table}}.keys`, `tacet:{${table}}.expiries`];
export const logKey = (log: string): string => `tacet:log:${checkName(log)}`;

export const deadline = (expiry: Expiry): string => (expiry === NEVER ? 'inf' : String(Math.max(1, Math.ceil(expiry))));

const EXPIRE = `
local function expire(key, at)
  if at == 'inf' then redis.call('PERSIST', key) else redis.call('PEXPIREAT', key, at) end
end`;

// KEYS: the entry, then a listed table's sorted sets. ARGV: the entry's key in its table, its deadline, the rest.
const ENTRY = `${EXPIRE}
local function unlist(...)
  redis.call('ZREM', KEYS[2], ...)
  redis.call('ZREM', KEYS[3], ...)
end
local function set(value)
  redis.call('SET', KEYS[1], value)
  expire(KEYS[1], ARGV[2])
  if #KEYS == 1 then return end
  redis.call('ZADD', KEYS[2], 0, ARGV[1])
  redis.call('ZADD', KEYS[3], ARGV[2], ARGV[1])
  local expired = redis.call('ZRANGE', KEYS[3], '-inf', (redis.call('TIME')[1] - 1) * 1000, 'BYSCORE', 'LIMIT', 0, 16)
  if #expired > 0 then unlist(unpack(expired)) end
  local last = redis.call('ZRANGE', KEYS[3], -1, -1, 'WITHSCORES')[2]
  if last then expire(KEYS[2], last) expire(KEYS[3], last) end
end`;

const LOG = `${EXPIRE}
local head = redis.call('HMGET', KEYS[1], 'first', 'next', 'bytes')
local first, next, bytes = tonumber(head[1] or 0), tonumber(head[2] or 0), tonumber(head[3] or 0)`;

/** ARGV: the least that the count must be, its lifetime. Returns the new count, or 0 if it has gone back. */
export const COUNT_BATCH = `#!lua flags=allow-oom
if tonumber(redis.call('GET', KEYS[1]) or 0) < tonumber(ARGV[1]) then return 0 end
local count = redis.call('INCR', KEYS[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return count`;

/** ARGV: an offset in a log, the value to put in its entry's place. */
export const SEAL_ITEM = `
if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return end
local growth = #ARGV[2] - redis.call('HSTRLEN', KEYS[1], ARGV[1])
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('HINCRBY', KEYS[1], 'bytes', growth)`;

export const SCRIPTS = {
  put: `${ENTRY} set(ARGV[3])`,

  putIfAbsent: `${ENTRY}
    local found = redis.call('GET', KEYS[1])
    if not found then set(ARGV[3]) end
    return found`,

  replace: `${ENTRY}
    if redis.call('GET', KEYS[1]) ~= ARGV[3] then return 0 end
    set(ARGV[4])
    return 1`,

  delete: `${ENTRY}
    redis.call('DEL', KEYS[1])
    if #KEYS > 1 then unlist(ARGV[1]) end`,

  getWithExpiry: `return {redis.call('GET', KEYS[1]), redis.call('PEXPIRETIME', KEYS[1])}`,

  // ARGV: value, most entries, most bytes, deadline.
  append: `${LOG}
    if next - first >= tonumber(ARGV[2]) or bytes + #ARGV[1] > tonumber(ARGV[3]) then return false end
    redis.call('HSET', KEYS[1], next, ARGV[1], 'first', first, 'next', next + 1, 'bytes', bytes + #ARGV[1])
    expire(KEYS[1], ARGV[4])
    return next`,

  // ARGV: offset, most bytes. Returns the first offset, then the values.
  read: `${LOG}
    local found, size = {math.max(first, math.min(next, tonumber(ARGV[1])))}, 0
    for offset = found[1], next - 1 do
      local value = redis.call('HGET', KEYS[1], offset)
      size = size + #value
      if size > tonumber(ARGV[2]) and #found > 1 then break end
      found[#found + 1] = value
    end
    return found`,

  // ARGV: offset.
  trim: `${LOG}
    local stop = math.min(next, tonumber(ARGV[1]))
    if stop <= first then return end
    for offset = first, stop - 1 do
      bytes = bytes - redis.call('HSTRLEN', KEYS[1], offset)
      redis.call('HDEL', KEYS[1], offset)
    end
    redis.call('HSET', KEYS[1], 'first', stop, 'bytes', bytes)`,

  // ARGV: the offset of the first entry to come, deadline. Returns the next offset.
  startLog: `${LOG}
    if head[2] then return next end
    redis.call('HSET', KEYS[1], 'first', ARGV[1], 'next', ARGV[1], 'bytes', 0)
    expire(KEYS[1], ARGV[2])
    return tonumber(ARGV[1])`,
} as const;
