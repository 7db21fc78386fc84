import { setTimeout as sleep } from 'node:timers/promises';
import { utf8 } from '@tacet/shared/bytes';
import type { Handler } from '../../service.ts';

const PAUSE_MS = 500;

/** The gateway's time, twice with a pause between, so that `tacet probe` can tell whether a hop buffers replies. */
export const probe: Handler = async () => {
  async function* times(): AsyncGenerator<Uint8Array> {
    yield utf8(`${Date.now()}\n`);
    await sleep(PAUSE_MS);
    yield utf8(`${Date.now()}\n`);
  }
  return { status: 200, headers: [], body: times() };
};
