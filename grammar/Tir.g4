// The IR's text format, which docs/ir.md describes and ir/printer.cc writes.
grammar Tir;

module : mesh? PARTITIONED? function* EOF;
mesh : 'mesh' meshAxis (',' meshAxis)*;
meshAxis : name '=' INTEGER;

function
  : EXPORT? 'fn' name '(' (parameter (',' parameter)*)? ')'
    ('->' '(' output (',' output)* ')')? origin?
    '{' op* 'return' values? '}'
  ;
parameter : name? VALUE ':' declared = type ('as' own = type)?;
output : name ':' type;
values : VALUE (',' VALUE)*;

origin : 'loc' '(' ((LIBRARY? STRING)? INTEGER ':' INTEGER '+' INTEGER)? ('in' name)? ')';

// Types and shardings.

type : ID ('[' (dim (',' dim)*)? ']')? (REPLICATED | partial)?;
dim : (name '=')? index ('@' meshAxes)?;
partial : 'partial' ID 'over' meshAxes;
meshAxes : name | '(' (name (',' name)*)? ')';
resultTypes : '->' type (',' type)*;

// Ops.

op : ((values '=')? (compute | reshape | call | reshard | collective | exchange) | fusion) origin?;

compute : 'compute' parallel = axes (ID reduced = axes)? TF32? resultTypes? body;
axes : '[' (axis (',' axis)*)? ']';
axis : name ':' dim;

reshape : 'reshape' VALUE resultTypes;
call : 'call' name '(' values? ')' resultTypes?;
reshard : 'reshard' VALUE 'to' '[' (meshAxes (',' meshAxes)*)? ']' partial? resultTypes?;

collective
  : (kind = ('all_reduce' | 'reduce_scatter') ID | kind = ('all_gather' | 'all_to_all'))
    VALUE 'over' meshAxes resultTypes? reason?
  ;
exchange : 'exchange' VALUE 'over' meshAxes 'have' have = box 'need' need = box resultTypes? reason?;
box : '[' (interval (',' interval)*)? ']';
interval : index '+:' index ('step' MINUS? INTEGER)?;
reason : 'because' STRING;

fusion
  : 'fusion' ID '(' operands = values? ')' (parallel = axes ('reduce' reduced = axes)?)?
    '{' member* 'yield' results = values? '}'
  ;
member : (AT '(' indices ')')? op;

// Scalar code.

body : '{' local* scalar (',' scalar)* '}';
local : ID '=' scalar;
scalar
  : VALUE '[' indices ']'                                   # read
  | 'index' '(' index ')' ':' ID                            # position
  | MINUS? number = (INTEGER | DECIMAL | 'inf' | 'nan') ':' ID  # constant
  | ('true' | 'false')                                      # truth
  | ID '(' scalar (',' scalar)* ')'                         # application
  | ID                                                      # reference
  ;

// Index expressions. Chains are lists, so that a long one does not make a deep tree.

indices : (index (',' index)*)?;
index : product (operators += ('+' | MINUS) product)*;
product : factor (operators += ('*' | '//' | '%') factor)*;
factor
  : INTEGER                     # literal
  | '$' name                    # coordinate
  | ID '(' index ',' index ')'  # extreme
  | name                        # variable
  | MINUS factor                # negation
  | '(' index ')'               # group
  ;

// No word is reserved.
name
  : ID | STRING | AT | EXPORT | LIBRARY | PARTITIONED | REPLICATED | TF32
  | 'all_gather' | 'all_reduce' | 'all_to_all' | 'as' | 'because' | 'call' | 'compute' | 'exchange'
  | 'false' | 'fn' | 'fusion' | 'have' | 'in' | 'index' | 'inf' | 'loc' | 'mesh' | 'nan' | 'need'
  | 'over' | 'partial' | 'reduce' | 'reduce_scatter' | 'reshape' | 'reshard' | 'return' | 'step'
  | 'to' | 'true' | 'yield'
  ;

AT : 'at';
EXPORT : 'export';
LIBRARY : 'library';
PARTITIONED : 'partitioned';
REPLICATED : 'replicated';
TF32 : 'tf32';
MINUS : '-';

VALUE : '%' (ID | STRING | INTEGER);
ID : [a-zA-Z_] [a-zA-Z0-9_.]*;
INTEGER : [0-9]+;
DECIMAL : INTEGER ('.' INTEGER)? ([eE] [+-]? INTEGER)?;
STRING : '"' (~["\\\r\n] | '\\' ~[\r\n])* '"';

SPACE : [ \t\r\n]+ -> skip;
COMMENT : '#' ~[\r\n]* -> skip;
STRAY : .;
