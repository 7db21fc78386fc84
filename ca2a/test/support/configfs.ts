import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import fs from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { afterAll, vi } from 'vitest';
import { scratchDir } from '../../../test/support/scratch.ts';

interface Guest {
  provider: string;
  /** The attributes to fill once `inblob` is written. */
  report(inblob: Buffer, privlevel: () => number): Record<string, Uint8Array | string>;
}

const guests = new Map<string, Guest>();
const { mkdir, rmdir, writeFile } = fs;
const guestOf = (entry: unknown) => guests.get(dirname(String(entry)));
const fill = (entry: string, attributes: ReturnType<Guest['report']>) => {
  for (const [name, value] of Object.entries(attributes)) writeFileSync(join(entry, name), value);
};

const spies = [
  vi.spyOn(fs, 'mkdir').mockImplementation(async (path, options) => {
    const made = await mkdir(path, options);
    const guest = guestOf(path);
    if (guest) fill(String(path), { provider: `${guest.provider}\n`, generation: '0\n' });
    return made;
  }),
  vi.spyOn(fs, 'writeFile').mockImplementation(async (path, ...rest) => {
    await writeFile(path, ...rest);
    const entry = dirname(String(path));
    const guest = guestOf(entry);
    if (!guest) return;
    const read = (name: string) => readFileSync(join(entry, name));
    fill(entry, { generation: `${Number(read('generation')) + 1}\n` });
    if (basename(String(path)) === 'inblob')
      fill(
        entry,
        guest.report(read('inblob'), () => Number(read('privlevel'))),
      );
  }),
  vi
    .spyOn(fs, 'rmdir')
    .mockImplementation(async (path) => (guestOf(path) ? rmSync(path, { recursive: true }) : rmdir(path))),
];

afterAll(() => {
  for (const spy of spies) spy.mockRestore();
});

/** A scratch folder that behaves, for this thread, as the kernel's configfs-tsm does in a confidential guest. */
export function simulatedReportDir(guest: Guest) {
  const reportDir = scratchDir();
  guests.set(reportDir, guest);
  return reportDir;
}
