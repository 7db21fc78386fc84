import { randomBytes } from 'node:crypto';
import type { Store } from '../../store/index.ts';

const lastId = { time: 0, count: 0 };

/** Unique across nodes, and in order of time when sorted as text. */
export function newRecordId(): string {
  const time = Date.now();
  lastId.count = time === lastId.time ? lastId.count + 1 : 0;
  lastId.time = time;
  const digits = (value: number, width: number): string => value.toString(16).padStart(width, '0');
  return digits(time, 12) + digits(lastId.count, 4) + randomBytes(8).toString('hex');
}

/** Every record that the store still keeps, oldest first. */
export async function* readRecords(store: Store): AsyncIterable<object> {
  const decoder = new TextDecoder();
  for await (const { value } of store.entries('records')) yield JSON.parse(decoder.decode(value));
}
