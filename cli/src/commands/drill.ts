import type { Command } from '../command.ts';
import { JSON_OUTPUT } from '../flags.ts';

export const drillCommands: readonly Command[] = [
  {
    name: 'drill',
    summary: 'break a throwaway fleet under load (needs redis-server)',
    example: 'tacet drill --calls 1000',
    flags: [
      { spec: '--calls <n>', help: 'go on until this many calls are answered (default: 10000)' },
      { spec: '--lossy-redis', help: 'a control that should fail: Redis loses its last writes when it is killed' },
      JSON_OUTPUT,
    ],
    load: async () => (await import('../run/drill.ts')).drill,
  },
];
