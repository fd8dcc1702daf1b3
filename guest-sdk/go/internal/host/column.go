package host

// The marks of a column's rows.
const (
	Null byte = iota + 1
	Large
	Tick
	LastTick
	ParentsContent
	MarkTick
	ClosingTick
)

// Column has one byte string for each row.
type Column struct {
	Data  []byte
	Ends  []uint32
	Marks []byte
}

// Pairs has a list of named values for each row.
type Pairs struct {
	Ends          []uint32
	Names, Values Column
}

// Bounds returns where a row starts and ends.
func Bounds(ends []uint32, row uint32) (start, end uint32) {
	if row > 0 {
		start = ends[row-1]
	}
	return start, ends[row]
}

// Mark returns a row's mark, which is 0 for plain bytes.
func (c *Column) Mark(row uint32) byte {
	if len(c.Marks) == 0 {
		return 0
	}
	return c.Marks[row]
}

// At returns a row's bytes, or nil if it has a mark. Appending to them leaves the next row alone.
func (c *Column) At(row uint32) []byte {
	if c.Mark(row) != 0 {
		return nil
	}
	start, end := Bounds(c.Ends, row)
	return c.Data[start:end:end]
}

// Rows returns what [Column.At] gives for each row.
func (c *Column) Rows() [][]byte {
	rows := make([][]byte, len(c.Ends))
	for row := range rows {
		rows[row] = c.At(uint32(row))
	}
	return rows
}

// ColumnOf returns a column with these rows.
func ColumnOf(rows []string) *Column {
	var column Column
	for _, row := range rows {
		column.Add([]byte(row), 0)
	}
	return &column
}

// Add adds a row. A row with a mark has no bytes.
func (c *Column) Add(data []byte, mark byte) {
	c.Data = append(c.Data, data...)
	c.Ends = append(c.Ends, uint32(len(c.Data)))
	c.Marks = append(c.Marks, mark)
}

// AddNullable adds a row that is null if data is nil.
func (c *Column) AddNullable(data []byte) {
	if data == nil {
		c.Add(nil, Null)
	} else {
		c.Add(data, 0)
	}
}

// Reset empties the column and keeps its memory.
func (c *Column) Reset() {
	c.Data, c.Ends, c.Marks = c.Data[:0], c.Ends[:0], c.Marks[:0]
}

// Add adds an entry to the row that the next EndRow ends.
func (p *Pairs) Add(name string, value []byte) {
	p.Names.Add([]byte(name), 0)
	p.Values.AddNullable(value)
}

// EndRow ends a row.
func (p *Pairs) EndRow() {
	p.Ends = append(p.Ends, uint32(len(p.Names.Ends)))
}

// Reset empties the pairs and keeps their memory.
func (p *Pairs) Reset() {
	p.Ends = p.Ends[:0]
	p.Names.Reset()
	p.Values.Reset()
}
