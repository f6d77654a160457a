"""Ops that bring data in or send it out: datasets, queues, readers and summaries."""

from __future__ import annotations

from protosurgeon.ops.facts import Attrs, Contents, Fact, Output, checked_shape
from protosurgeon.ops.families.state import REF_HANDLE
from protosurgeon.ops.records import Record
from protosurgeon.ops.rules import SCALAR, VECTOR, fixed, from_attr, scalar
from protosurgeon.ops.sizes import Size


def _queue(attrs: Attrs) -> Fact:
    shapes = tuple(checked_shape(shape) for shape in attrs["shapes"])
    return Fact(SCALAR, contents=Contents(shapes) if shapes else None)


def _batches(queue: Fact, count: Size) -> list[Output]:
    return [None if shape is None else (count, *shape) for shape in queue.held.declared]


RECORDS = [
    # Datasets
    Record("*Dataset *DatasetV2 *DatasetV3 *DatasetV4", shape=scalar),
    Record("GeneratorDataset", shape=scalar, effect="calls Python"),
    Record("DatasetFromGraph", shape=scalar, effect="runs a graph that is held in a string"),
    Record("DataService* RegisterDataset*", effect="opens connections"),
    Record(
        "TFRecordDataset* TextLineDataset* FixedLengthRecordDataset* CSVDataset CSVDatasetV2"
        " SqlDataset LMDBDataset LoadDataset* MatchingFilesDataset",
        shape=scalar,
        effect="reads files",
    ),
    Record("CacheDataset* *Snapshot*Dataset*", shape=scalar, effect="writes files"),
    Record("SaveDataset* DatasetToTFRecord DistributedSave", effect="writes files"),
    Record("DatasetCardinality DummyMemoryCache DummySeedGenerator", shape=scalar),
    # Iterators
    Record("Iterator IteratorV2 OneShotIterator AnonymousIterator*", shape=fixed(SCALAR, SCALAR)),
    Record("IteratorFromStringHandle* IteratorToStringHandle", shape=scalar),
    Record("IteratorGetNextAsOptional", shape=scalar),
    Record(
        "IteratorGetNext IteratorGetNextSync DatasetToSingleElement ReduceDataset",
        shape=from_attr("output_shapes"),
    ),
    # Queues
    Record("FIFOQueue PaddingFIFOQueue PriorityQueue RandomShuffleQueue", shape=fixed(REF_HANDLE)),
    Record("FIFOQueueV2 PaddingFIFOQueueV2 RandomShuffleQueueV2", shape=_queue),
    Record("PriorityQueueV2 QueueIsClosed* QueueSize QueueSizeV2", shape=scalar),
    Record("QueueDequeueV2", shape=lambda _, queue: list(queue.held.declared)),
    Record("QueueDequeueManyV2", shape=lambda _, queue, count: _batches(queue, count.as_size)),
    Record("QueueDequeueUpToV2", shape=lambda _, queue, _count: _batches(queue, None)),
    # Files
    Record("ReadFile", shape=scalar, effect="reads files"),
    Record("MatchingFiles", shape=fixed(VECTOR), effect="reads files"),
    Record("*Reader", shape=fixed(REF_HANDLE), effect="reads files"),
    Record("*ReaderV2", shape=scalar, effect="reads files"),
    Record("ReaderRead ReaderReadV2", shape=fixed(SCALAR, SCALAR), effect="reads files"),
    Record("ReaderReadUpTo ReaderReadUpToV2", shape=fixed(VECTOR, VECTOR), effect="reads files"),
    Record("ReaderNum*", shape=scalar),
    Record("RecordInput Skipgram", effect="reads files"),
    Record("WriteFile FileSystemSetConfiguration", effect="writes files"),
    # Summaries and debugging
    Record("AudioSummary AudioSummaryV2 HistogramSummary ImageSummary", shape=scalar),
    Record("MergeSummary ScalarSummary TensorSummary TensorSummaryV2 SummaryWriter", shape=scalar),
    Record("CreateSummaryFileWriter CreateSummaryDbWriter", effect="writes files"),
    Record("DebugIdentity* DebugNanCount* DebugNumericSummary*", effect="writes files"),
    Record("DumpTensor CalibrationStatisticsSaver", effect="writes files"),
]
