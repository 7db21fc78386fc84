import { moveState, stateSchema } from '@tacet/gateway/state';
import { createLogger } from '@tacet/runtime/log';
import { flag } from '@tacet/runtime/settings';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { printJson } from '../output.ts';

// Not strict, so that --config can name the gateway's own file.
const schema = stateSchema.extend({ redis: z.string(), json: flag.default(false) });

export const migrate: Run = async (invocation) => {
  const { json, ...settings } = await invocation.settings(schema);
  const result = await moveState(settings, createLogger('warn'));
  if (json) return printJson(result);
  console.log(
    result.moved
      ? `Moved ${result.entries} entries and ${result.logs} logs into Redis.`
      : 'This store is in Redis already. Nothing was changed.',
  );
  console.error('Start each node with --redis, and with a copy of the same identity file.');
};
