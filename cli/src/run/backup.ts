import { setTimeout as sleep } from 'node:timers/promises';
import { backUp, restore as restoreFrom } from '@tacet/gateway/backup';
import { SYNC_MS } from '@tacet/gateway/keys';
import { stateSchema } from '@tacet/gateway/state';
import { createLogger } from '@tacet/runtime/log';
import { flag } from '@tacet/runtime/settings';
import type { Run } from '../command.ts';
import { ExitCode, printable, printJson } from '../output.ts';

// Not strict, so that --config can name the server's own file.
const schema = stateSchema.extend({ json: flag.default(false) });

export const backup: Run = async (invocation) => {
  const [file = ''] = invocation.args;
  const { json, ...settings } = await invocation.settings(schema);
  const result = await backUp(file, settings, createLogger('warn'));
  if (json) printJson(result);
  else console.log(printable(`Saved ${result.entries} entries in ${file}.`));
  console.error(
    result.identity
      ? 'The file holds the identity key, so keep it as secret as the data folder. --identity-file leaves the key out.'
      : 'The file opens only with the identity key, which it does not hold. Keep a copy of that key elsewhere.',
  );
};

export const restore: Run = async (invocation) => {
  const { json, ...settings } = await invocation.settings(schema);
  const result = await restoreFrom(invocation.args[0] ?? '', settings, createLogger('warn'));
  // So that a running server has dropped the old keys by the time this command returns.
  await sleep(2 * SYNC_MS);
  const createdAt = new Date(result.createdAt).toISOString();
  if (json) printJson({ ...result, createdAt });
  else console.log(`Restored ${result.restored} entries from the backup of ${createdAt}.`);
  if (result.damaged) console.error(printable(`The store's file was damaged. It is now ${result.damaged}.`));
  console.error(
    'The keys are retired, and clients change over by themselves. If the store was lost, so were its changes since the ' +
      'backup: revoke or rotate again any account that was revoked or rotated after it.',
  );
  if (result.leftOut === 0) return;
  console.error(
    `${result.leftOut} delegation records were left out, since this store began anew and has given their places to others. ` +
      'To export them, restore the file into an empty folder too.',
  );
  return ExitCode.failed;
};
