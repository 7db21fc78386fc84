/** Linux's interface for confidential guests, from 6.7 on (Documentation/ABI/testing/configfs-tsm-report). */
import { randomUUID } from 'node:crypto';
import fs from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf } from '@tacet/shared/errors';

interface ReportRequest {
  readonly reportDir: string;
  readonly provider: 'sev_guest' | 'tdx_guest';
  readonly inputs: { readonly privlevel?: string; readonly inblob: Uint8Array };
  readonly withAuxblob?: boolean;
}

export async function requestReport(request: ReportRequest): Promise<{ outblob: Buffer; auxblob?: Buffer }> {
  const { reportDir, provider, inputs, withAuxblob } = request;
  // The kernel fills a new folder with the attributes of one report.
  const entry = join(reportDir, `tacet-${randomUUID()}`);
  await fs.mkdir(entry).catch((cause: unknown) => {
    const advice = 'This needs a confidential guest, Linux 6.7 or later, and the right to write there.';
    throw new Error(`${messageOf(cause)}. ${advice}`, { cause });
  });
  const read = (name: string): Promise<Buffer> => fs.readFile(join(entry, name));
  try {
    const found = (await read('provider')).toString().trim();
    if (found !== provider)
      throw new Error(`this guest's provider is ${found}, not ${provider}. Set the right platform.`);
    const writes = Object.entries(inputs);
    for (const [name, value] of writes) await fs.writeFile(join(entry, name), value);
    const outblob = await read('outblob');
    const auxblob = withAuxblob ? await read('auxblob') : undefined;
    if (Number(await read('generation')) !== writes.length)
      throw new Error('another process wrote to the same report.');
    return { outblob, auxblob };
  } finally {
    await fs.rmdir(entry);
  }
}
