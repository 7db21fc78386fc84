import { readText } from '@tacet/runtime/files';
import { TacetError } from '@tacet/shared/errors';
import { type NoteKey, openCheckpoint, quorumOf, type SignedCheckpoint, witnessedAt } from '@tacet/shared/tlog';

/** Undoes what editors, mail and `$(…)` do to the ends of lines. No signature covers any of it. */
export function readCheckpoint(file: string): SignedCheckpoint {
  const lines = readText(file, 'checkpoint').trim().split('\n');
  try {
    return openCheckpoint(lines.map((line) => `${line.trim()}\n`).join(''));
  } catch (error) {
    throw error instanceof TacetError ? TacetError.passOn(error.code, `${file}: ${error.message}`) : error;
  }
}

/** By when a majority had cosigned, in Unix milliseconds. */
export function requireQuorum(checkpoint: SignedCheckpoint, witnesses: readonly NoteKey[]): number {
  const time = witnessedAt(checkpoint, witnesses);
  if (time !== undefined) return time;
  throw new TacetError(
    'LOG_NOT_WITNESSED',
    `The checkpoint of size ${checkpoint.size} of ${checkpoint.origin} needs ${quorumOf(witnesses)} of the ${witnesses.length} witnesses, and fewer have cosigned it. Others may be shown another log.`,
  );
}
