import { readJsonFile } from '@tacet/ca2a/encoding';
import { parseSignedRecord } from '@tacet/ca2a/records';
import { TacetError } from '@tacet/shared/errors';
import type { Run } from '../command.ts';
import { printJson } from '../output.ts';
import { calling, callSchema } from './calling.ts';

/** The first record in a saved reply, at any depth. A refusal carries its own as JSON in a string. */
function findRecord(document: unknown): object | undefined {
  const pending = [document];
  for (const value of pending) {
    if (typeof value !== 'object' || value === null) continue;
    if ('receipt' in value && 'record_id' in value) return value;
    for (const [name, member] of Object.entries(value)) {
      pending.push(name === 'record' && typeof member === 'string' ? parsed(member) : member);
    }
  }
  return undefined;
}

function parsed(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export const prove: Run = async ({ args: [address = '', file = ''], settings: read }) => {
  const settings = await read(callSchema);
  const record = findRecord(readJsonFile(file, 'FILE_UNREADABLE'));
  if (!record)
    throw new TacetError('FILE_UNREADABLE', `${file} holds no signed record. Save a reply with \`send --json\`.`);
  parseSignedRecord(record, `The record in ${file}`);
  const proof = await calling(address, settings, ({ agent }) => agent().recordProof(record));
  printJson({ records: [{ ...record, proof }] });
};
