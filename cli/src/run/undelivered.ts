import { once } from 'node:events';
import { readUndelivered, sessionShape } from '@tacet/client/session';
import { flag } from '@tacet/runtime/settings';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { printable } from '../output.ts';

/** Not strict, since `--config` names the sidecar's own file. */
const schema = z.object({
  data: sessionShape.data,
  dataKeyFile: sessionShape.dataKeyFile,
  remove: flag.default(false),
});

export const undelivered: Run = async (invocation) => {
  const { remove, ...place } = await invocation.settings(schema);
  const print = async ({ body, ...about }: { body: string }): Promise<void> => {
    // The event goes in as text, so that its numbers stay as written.
    const line = `${JSON.stringify(about).slice(0, -1)},"event":${body}}`;
    if (!process.stdout.write(`${printable(line)}\n`)) await once(process.stdout, 'drain');
  };
  await readUndelivered(place, print, remove);
};
