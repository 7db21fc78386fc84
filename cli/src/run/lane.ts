import { backgroundLanes } from '@tacet/client/background';
import { defaultDataDir } from '@tacet/runtime/files';
import { flag } from '@tacet/runtime/settings';
import { z } from 'zod';
import type { Run } from '../command.ts';

/** Not strict, since `--config` may name the sidecar's file. */
const schema = z.object({
  data: z.string().min(1).default(defaultDataDir),
  all: flag.default(false),
  now: flag.default(false),
});

export const stop: Run = async ({ settings: read }) => {
  const { data, all, now } = await read(schema);
  const lanes = await backgroundLanes(all ? undefined : data);
  if (lanes.length === 0) return console.error(`No background lane is running${all ? '' : ` for ${data}`}.`);
  if (!now && lanes.some(({ status }) => status.epochEndsAt)) {
    console.error('Keeping up cover until this epoch ends. --now stops at once, which shows when you finished.');
  }
  await Promise.all(lanes.map((lane) => lane.stop(now)));
  console.error(`Stopped ${lanes.length} background lane${lanes.length === 1 ? '' : 's'}.`);
};
