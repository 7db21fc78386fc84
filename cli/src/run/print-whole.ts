import { fstatSync, fsyncSync, writeFileSync } from 'node:fs';
import { messageOf, TacetError } from '@tacet/shared/errors';

/** For what is shown only once. Resolves when it has left this process whole, and is on disk if standard output is a file. */
export async function printWhole(text: string, explain: (cause: string) => string): Promise<void> {
  try {
    if (fstatSync(1).isFile()) {
      // Node's own stream would take a short write, as on a full disk, for a whole one.
      writeFileSync(1, text);
      return fsyncSync(1);
    }
    // Elsewhere a reader that leaves early is no fault.
    process.stdout.removeAllListeners('error').on('error', () => {});
    await new Promise<void>((resolve, reject) => {
      process.stdout.write(text, (error) => (error ? reject(error) : resolve()));
    });
  } catch (error) {
    throw new TacetError('FILE_UNWRITABLE', explain(messageOf(error)));
  }
}
