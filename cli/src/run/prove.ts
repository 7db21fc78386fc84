import { parseSignedRecord } from '@tacet/ca2a/records';
import { TacetError } from '@tacet/shared/errors';
import type { Run } from '../command.ts';
import { printJson } from '../output.ts';
import { calling, callSchema } from './calling.ts';
import { savedRecords } from './saved-record.ts';

export const prove: Run = async ({ args: [address = '', file = ''], settings: read }) => {
  const settings = await read(callSchema);
  const [record, ...others] = savedRecords(file);
  if (!record)
    throw new TacetError('FILE_UNREADABLE', `${file} holds no signed record. Save a reply with \`send --json\`.`);
  if (others.length > 0)
    throw new TacetError('FILE_UNREADABLE', `${file} holds ${others.length + 1} records. Prove one at a time.`);
  parseSignedRecord(record, `The record in ${file}`);
  const proof = await calling(address, settings, ({ agent }) => agent().recordProof(record));
  printJson({ records: [{ ...record, proof }] });
};
